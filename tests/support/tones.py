"""A test tone, and a measure of clicks."""

import numpy as np


def tone(seconds, rate, pitch=200):
    return (0.5 * np.cos(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype("f4")


def largest_step(audio):
    return np.abs(np.diff(audio, prepend=0, append=0)).max()
