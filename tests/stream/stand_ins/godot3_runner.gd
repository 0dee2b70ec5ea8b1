# Runs the Godot 4 client in Godot 3, by giving it that version's socket and JSON under the newer names.
extends SceneTree


class Socket:
	var inbound_buffer_size = 0
	var _client = WebSocketClient.new()

	func connect_to_url(url):
		_client.connect_to_url(url)

	func poll():
		_client.poll()

	func get_ready_state():
		return [3, 0, 1][_client.get_connection_status()]

	func get_available_packet_count():
		return _client.get_peer(1).get_available_packet_count() if get_ready_state() == 1 else 0

	func get_packet():
		return _client.get_peer(1).get_packet()

	func close():
		_client.disconnect_from_host()


class Client:
	extends "world360_client.gd"

	func _new_socket():
		return Socket.new()

	func _parse_json(text):
		return parse_json(text)


func _init():
	var client = Client.new()
	client.url = OS.get_environment("BRIDGE_URL")
	client.connect("frame_received", self, "_on_frame")
	client.connect("run_ended", self, "_on_end")
	root.add_child(client)


func _on_frame(image, header):
	image.save_png("%s/%d.png" % [OS.get_environment("OUTPUT"), header["index"]])


func _on_end(_error):
	quit()
