"""What a megakernel's runtime configs mean."""
