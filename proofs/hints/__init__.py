"""Looks for edits that mend a refuted schedule, and adds those that work to its findings' hints.

A kind's wording gives a hint only its cause. An edit is named here alone, once it has been made on
a copy and `judging` has passed the copy's report. No verdict depends on this package, and a check
starts a search only when it has a finding.

A megakernel gets no edits, because its descriptors cannot express every edit of its plan.
"""
