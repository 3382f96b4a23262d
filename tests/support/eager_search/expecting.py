"""What a recorded rank runs. It imports nothing, since each recording would import that anew."""


def run_expecting(program, numbers, rank):
    """A recording returns no values, so they are compared in the rank."""
    seen = program(rank)
    assert numbers is None or seen == numbers[rank], f"recorded {seen}, expected {numbers[rank]}"
