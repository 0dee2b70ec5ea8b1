## Shows a world360 stream as the sky. Attach it to a WorldEnvironment. For Godot 4.
extends WorldEnvironment

const Client = preload("world360_client.gd")
# The panorama's centre lies along -Z, where a new camera looks.
const SKY_SHADER = """
shader_type sky;
uniform sampler2D panorama : source_color, filter_linear, repeat_enable;
void sky() {
	vec2 uv = 0.5 + vec2(atan(EYEDIR.x, -EYEDIR.z) / TAU, -asin(clamp(EYEDIR.y, -1.0, 1.0)) / PI);
	float half_row = 0.5 / float(textureSize(panorama, 0).y);
	COLOR = texture(panorama, vec2(uv.x, clamp(uv.y, half_row, 1.0 - half_row))).rgb;
}
"""

@export var url := "ws://127.0.0.1:8360/ws?width=2048&fps=15"

var _texture := ImageTexture.new()
var _material := ShaderMaterial.new()


func _ready() -> void:
	_material.shader = Shader.new()
	_material.shader.code = SKY_SHADER
	if environment == null:
		environment = Environment.new()
	environment.background_mode = Environment.BG_SKY
	environment.sky = Sky.new()
	environment.sky.sky_material = _material

	var client = Client.new()
	client.url = url
	client.frame_received.connect(_show)
	add_child(client)


func _show(image: Image, _header: Dictionary) -> void:
	if Vector2i(_texture.get_size()) == image.get_size():
		_texture.update(image)
	else:
		_texture.set_image(image)
		_material.set_shader_parameter("panorama", _texture)
