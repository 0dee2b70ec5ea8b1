## Receives panoramas from the WebSocket of `world360 view`, and reconnects. For Godot 4.
extends Node

## The newest picture, at most once a game frame. The header has index, time and camera.
signal frame_received(image, header)
## The error is null if the run went well.
signal run_ended(error)

const RETRY_SECONDS = 1.0
const BUFFER_BYTES = 16 << 20  # the default holds less than one picture
const CLOSED = 3  # WebSocketPeer.STATE_CLOSED

var url = "ws://127.0.0.1:8360/ws?width=2048&fps=15"

var _socket = null
var _seconds_to_retry = 0.0


func _process(delta):
	if _socket == null:
		_seconds_to_retry -= delta
		if _seconds_to_retry <= 0.0:
			_socket = _new_socket()
			_socket.inbound_buffer_size = BUFFER_BYTES
			_socket.connect_to_url(url)
		return
	_socket.poll()
	_read_messages()
	if _socket.get_ready_state() == CLOSED:
		_socket = null
		_seconds_to_retry = RETRY_SECONDS


func _exit_tree():
	if _socket != null:
		_socket.close()
		_socket = null


func _read_messages():
	var frame = null
	var end = null
	while _socket.get_available_packet_count() > 0:
		var message = StreamPeerBuffer.new()
		message.data_array = _socket.get_packet()
		var header = _parse_json(message.get_utf8_string(message.get_u32()))
		if typeof(header) != TYPE_DICTIONARY:
			continue
		if header.get("topic") == "jpeg":
			frame = {"header": header, "jpeg": message.get_data(message.get_available_bytes())[1]}
		elif header.get("topic") == "end":
			end = header
	if frame != null:
		var image = Image.new()
		if image.load_jpg_from_buffer(frame["jpeg"]) == OK:
			emit_signal("frame_received", image, frame["header"])
	if end != null:
		emit_signal("run_ended", end.get("error"))


func _new_socket():
	return WebSocketPeer.new()


func _parse_json(text):
	return JSON.parse_string(text)
