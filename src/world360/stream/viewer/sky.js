// The panorama, infinitely far away, with the marks for real and invented.
import { SHADING } from "./shading.js";
import * as THREE from "./vendor/three.js";

const VERTEX = /* glsl */ `
  varying vec3 direction;
  void main() {
    direction = position * vec3(1, -1, -1);
    gl_Position = (projectionMatrix * vec4(mat3(viewMatrix) * position, 0)).xyww;
  }
`;

const FRAGMENT = /* glsl */ `
  uniform sampler2D picture, observed;
  uniform bool showsInvented, outlinesCamera;
  uniform mat3 cameraFromWorld;
  uniform vec2 cameraReach; // tangents of half the input's field of view; zero for a panoramic input
  varying vec3 direction;
  ${SHADING}

  // Catmull-Rom from five bilinear samples: a panorama is nearly always enlarged.
  vec3 sharpSample(vec2 uv) {
    vec2 size = vec2(textureSize(picture, 0)), centre = floor(uv * size - 0.5) + 0.5, f = uv * size - centre;
    vec2 before = f * (f * (1.0 - 0.5 * f) - 0.5), after = f * f * (0.5 * f - 0.5), between = 1.0 - before - after;
    vec2 low = (centre - 1.0) / size, high = (centre + 2.0) / size;
    vec2 middle = (centre + f * (0.5 + f * (2.0 - 1.5 * f)) / between) / size;
    vec4 sum = vec4(texture(picture, middle).rgb, 1) * between.x * between.y
      + vec4(texture(picture, vec2(low.x, middle.y)).rgb, 1) * before.x * between.y
      + vec4(texture(picture, vec2(high.x, middle.y)).rgb, 1) * after.x * between.y
      + vec4(texture(picture, vec2(middle.x, low.y)).rgb, 1) * between.x * before.y
      + vec4(texture(picture, vec2(middle.x, high.y)).rgb, 1) * between.x * after.y;
    return sum.rgb / sum.a;
  }

  float cameraOutline() {
    vec3 ray = cameraFromWorld * direction;
    vec2 across = abs(ray.xy) / (max(ray.z, 0.001) * cameraReach);
    float edge = min(max(across.x, across.y), 2.0);
    return 1.0 - smoothstep(1.0, 2.0, abs(edge - 1.0) / max(fwidth(edge), 1e-5));
  }

  void main() {
    vec2 uv = erpFromDirection(direction);
    vec3 colour = sharpSample(uv);
    if (showsInvented) {
      colour = markInvented(colour, 1.0 - smoothstep(0.3, 0.7, texture(observed, uv).r));
      if (outlinesCamera && cameraReach.x > 0.0) colour = mix(colour, vec3(0.49, 0.83, 0.99), cameraOutline());
    }
    gl_FragColor = vec4(colour, 1);
  }
`;

/** Shows a video, a bitmap or a decoded frame of any size, top row first, with its sRGB values untouched. */
class Picture extends THREE.VideoFrameTexture {
  flipY = false;
  wrapS = THREE.RepeatWrapping;

  show(image) {
    if (image !== this.image) this.image.close?.();
    this.setFrame(image);
  }
}

export class Sky extends THREE.Mesh {
  picture = new Picture();
  observed = new Picture();

  constructor() {
    const material = {
      vertexShader: VERTEX,
      fragmentShader: FRAGMENT,
      side: THREE.BackSide,
      depthTest: false,
      depthWrite: false,
    };
    super(new THREE.BoxGeometry(), new THREE.ShaderMaterial(material));
    this.frustumCulled = false;
    this.uniforms = this.material.uniforms = {
      picture: { value: this.picture },
      observed: { value: this.observed },
      showsInvented: { value: false },
      outlinesCamera: { value: true },
      cameraFromWorld: { value: new THREE.Matrix3() },
      cameraReach: { value: new THREE.Vector2() },
    };
  }

  /** Outline this input camera while real and invented are shown. */
  setCamera({ width, height, fov_x, rotation }) {
    const reach = fov_x < 180 ? Math.tan(THREE.MathUtils.degToRad(fov_x) / 2) : 0;
    this.uniforms.cameraReach.value.set(reach, (reach * height) / width);
    this.uniforms.cameraFromWorld.value.set(...rotation.flat()).transpose();
  }
}
