"""Save a stream's frames and splats, with pyzmq alone.

Start it before the publisher, or use `serve --wait`: splats are broadcast once, and this asks for no snapshot.

python pyzmq_client.py tcp://127.0.0.1:5360 FOLDER
"""

import json
import sys
from pathlib import Path

import zmq

endpoint, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(exist_ok=True)

with zmq.Context() as context, context.socket(zmq.SUB) as socket:
    for wanted in ("jpeg", "splats", "end"):
        socket.subscribe(wanted)
    socket.connect(endpoint)
    while True:
        topic, text, payload = socket.recv_multipart()
        header = json.loads(text)
        if topic == b"jpeg":
            (folder / f"frame-{header['index']:05d}.jpg").write_bytes(payload)
        elif topic == b"splats":  # each chunk is a whole PLY file
            (folder / f"splats-{header['version']:d}-{header['chunk']:02d}.ply").write_bytes(payload)
        elif topic == b"end":
            sys.exit(header["error"])
