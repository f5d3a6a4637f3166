"""A pytest plugin that gives small designs the structured matrices of large ones."""

from ascakit import _structured


def pytest_configure():
    _structured._LEAST_SIZE, _structured._SIZE_PER_RANK = 3, 0
