"""Show a stream as Blender's world. Run it in the Scripting workspace, with pyzmq installed in Blender's Python."""

import math
import os

import bpy
import zmq

ENDPOINT = os.environ.get("WORLD360_ENDPOINT", "tcp://127.0.0.1:5360")

socket = zmq.Context.instance().socket(zmq.SUB)
socket.subscribe("jpeg")
socket.connect(ENDPOINT)

image = bpy.data.images.new("world360", 2, 1)
world = bpy.context.scene.world = bpy.data.worlds.new("world360")
world.use_nodes = True
sky = world.node_tree.nodes.new("ShaderNodeTexEnvironment")
sky.image = image
sky.texture_mapping.rotation[2] = -math.pi / 2  # the panorama's centre lies along +Y
background = next(node for node in world.node_tree.nodes if node.type == "BACKGROUND")
world.node_tree.links.new(sky.outputs["Color"], background.inputs["Color"])


def show_newest() -> float:
    jpeg = None
    while socket.poll(0):
        _, _, jpeg = socket.recv_multipart()
    if jpeg:
        image.pack(data=jpeg, data_len=len(jpeg))
        image.source = "FILE"
        image.buffers_free()
        image.update_tag()
    return 0.1  # seconds until the next call


bpy.app.timers.register(show_newest)
