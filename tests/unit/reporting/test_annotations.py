from striate.data.dataset import Sample
from striate.reporting.annotations import select_examples


def test_examples_include_every_split_and_rare_class():
    samples = [Sample(str(index), b"", ("common",)) for index in range(100)]
    samples[41] = Sample("rare", b"", ("common", "rare"))
    samples[98] = Sample("held out", b"", ("common",), "test")
    names = [sample.name for sample in select_examples(samples, 4)]
    assert len(names) == 4
    assert {"rare", "held out"} < set(names)
