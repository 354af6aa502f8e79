"""Short audio files, as bytes."""

import io

import av
import numpy as np

from offhook.media.files import Writer


def tone(rate, seconds=0.2):
    return (0.3 * np.sin(np.arange(round(rate * seconds)) * 0.1)).astype(np.float32)


def encoded(format):
    writer = Writer(file := io.BytesIO(), format, 24_000)
    writer.write(tone(24_000))
    writer.close()
    return file.getvalue()


def saved(muxer, codec, rate=44_100, layout="stereo", cover=False, **options):
    """Two seconds of 440 Hz, in the first channel alone."""
    file = io.BytesIO()
    with av.open(file, "w", muxer, container_options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        if cover:
            art = output.add_stream("mjpeg", width=64, height=64, pix_fmt="yuvj420p")
            art.disposition = av.stream.Disposition.attached_pic
            output.mux(art.encode(av.VideoFrame(64, 64, "yuvj420p")) + art.encode(None))
        planes = np.zeros((stream.layout.nb_channels, 2 * rate), np.float32)
        planes[0] = 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()
