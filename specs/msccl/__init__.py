"""MSCCL and RCCL algorithms: their XML files, and what their steps mean."""
