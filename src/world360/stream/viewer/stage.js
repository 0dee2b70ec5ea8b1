// The renderer and the viewer's head. three.js has y up and z backward, so a world point (x, y, z) is (x, −y, −z) here.
import * as THREE from "./vendor/three.js";

const NEAR = 0.05;
const FAR = 5000;
const WIDE_FOV = 90; // degrees, along the window's longer side
const FOV_RANGE = [25, 120];

export const fromWorld = ([x, y, z]) => new THREE.Vector3(x, -y, -z);

export class Stage {
  scene = new THREE.Scene();
  camera = new THREE.PerspectiveCamera(60, 1, NEAR, FAR);
  body = new THREE.Group(); // walks and turns; the camera, or a headset, moves within it
  #fov = WIDE_FOV;
  #isStale = true;

  constructor(canvas) {
    this.renderer = new THREE.WebGLRenderer({ canvas, powerPreference: "high-performance" });
    this.camera.rotation.order = "YXZ";
    this.scene.add(this.body.add(this.camera));
    new ResizeObserver(() => this.fit()).observe(canvas);
    canvas.addEventListener("webglcontextrestored", this.redraw);
    this.fit();
  }

  /** Outside a headset, nothing is drawn until something changes. */
  redraw = () => {
    this.#isStale = true;
  };

  /** Calls `update(seconds)` before each frame. */
  run(update) {
    let before = performance.now();
    this.renderer.setAnimationLoop(() => {
      const now = performance.now();
      update(Math.min((now - before) / 1000, 0.1));
      before = now;
      if (this.#isStale || this.renderer.xr.isPresenting) {
        this.#isStale = false;
        this.renderer.render(this.scene, this.camera);
      }
    });
  }

  fit() {
    if (this.renderer.xr.isPresenting) return;
    const { clientWidth: width, clientHeight: height } = this.renderer.domElement;
    this.renderer.setDrawingBufferSize(width, height, Math.min(devicePixelRatio, 2));
    this.camera.aspect = width / height;
    this.zoom(1);
  }

  /** The angle of one CSS pixel at the centre. */
  get radiansPerPixel() {
    const { clientWidth, clientHeight } = this.renderer.domElement;
    return (2 * Math.tan(THREE.MathUtils.degToRad(this.#fov) / 2)) / Math.max(clientWidth, clientHeight);
  }

  zoom(factor) {
    this.#fov = THREE.MathUtils.clamp(this.#fov / factor, ...FOV_RANGE);
    const halfHeight = (this.radiansPerPixel * this.renderer.domElement.clientHeight) / 2;
    this.camera.fov = THREE.MathUtils.radToDeg(2 * Math.atan(halfHeight));
    this.camera.updateProjectionMatrix();
    this.redraw();
  }

  /** In radians. */
  turn(right, up) {
    // About the head, which in a headset need not be above the body's origin.
    const head = this.camera.getWorldPosition(new THREE.Vector3());
    this.body.rotation.y -= right;
    this.body.position.add(head.sub(this.camera.getWorldPosition(new THREE.Vector3())));
    this.camera.rotation.x = THREE.MathUtils.clamp(this.camera.rotation.x + up, -Math.PI / 2, Math.PI / 2);
    this.redraw();
  }

  /** In metres. Forward is level, wherever the head looks. */
  move(right, up, forward) {
    const heading = new THREE.Euler().setFromQuaternion(
      this.camera.getWorldQuaternion(new THREE.Quaternion()),
      "YXZ",
    ).y;
    this.body.position.add(new THREE.Vector3(right, up, -forward).applyAxisAngle(THREE.Object3D.DEFAULT_UP, heading));
    this.redraw();
  }

  /** Stand where the input camera was, and look where it looked. */
  lookAs({ rotation, position }) {
    const [x, y, z] = rotation.map((row) => row[2]);
    this.body.position.copy(fromWorld(position));
    this.body.rotation.y = -Math.atan2(x, z);
    this.camera.position.set(0, 0, 0);
    this.camera.rotation.set(Math.atan2(-y, Math.hypot(x, z)), 0, 0);
    this.#fov = WIDE_FOV;
    this.zoom(1);
  }
}
