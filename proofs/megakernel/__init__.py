"""The claims about a megakernel's runtime configs."""
