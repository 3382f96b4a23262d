"""The generator of version 1 bundles, which schedproof 0.2.0 wrote. Its output must never change.

`verify` trusts only text that it has generated itself. So to prove an old bundle, it has to find
the same steps and write the same bytes as the release did, whatever today's generator would do.
Nothing here writes a new bundle.
"""
