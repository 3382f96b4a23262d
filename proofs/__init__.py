"""The engines that decide claims, and the theorems that hold for all sizes."""
