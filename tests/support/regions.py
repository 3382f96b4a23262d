from itertools import product


def bytes_of(region):
    steps = [range(0, count * stride, stride) for count, stride in region.repeats]
    return {region.start + sum(each) for each in product(*steps, range(region.length))}
