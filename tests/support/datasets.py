"""Summaries of a loaded data set, in forms that are easy to compare."""


def get_problem_paths(dataset, kind):
    return [path for problem in dataset.problems if problem.kind == kind for path in problem.paths]


def count_problem_paths(dataset):
    return {problem.kind: len(problem.paths) for problem in dataset.problems}


def get_labels(dataset):
    return [sample.labels for sample in dataset.samples]


def get_labels_by_stem(dataset):
    return {sample.source.stem: sample.labels for sample in dataset.samples}


def get_boxes_by_file_name(dataset):
    return {
        sample.source.name: [(instance.label, instance.box) for instance in sample.annotation.instances]
        for sample in dataset.samples
    }
