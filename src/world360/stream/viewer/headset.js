// WebXR: entering, and the controllers. Buttons and axes are numbered as in the "xr-standard" gamepad mapping.
import { WALKING_SPEED } from "./controls.js";

const SNAP_TURN = Math.PI / 6;
const DEAD_ZONE = 0.15;
const [LOWER_BUTTON, UPPER_BUTTON] = [4, 5]; // A or X, and B or Y
const [STICK_X, STICK_Y] = [2, 3];

export class Headset {
  #stage;
  #isWalking;
  #actions;
  #down = new Set();

  /** `actions` has `select`, `lower` and `upper`, for the trigger or a pinch and the two buttons. */
  constructor(stage, isWalking, actions) {
    this.#stage = stage;
    this.#isWalking = isWalking;
    this.#actions = actions;
    stage.renderer.xr.enabled = true;
    stage.renderer.xr.setReferenceSpaceType("local"); // the head starts where the camera was, seated or standing
    stage.renderer.xr.addEventListener("sessionend", () => {
      stage.camera.position.set(0, 0, 0);
      stage.camera.rotation.set(0, 0, 0);
      stage.fit();
    });
  }

  static async isAvailable() {
    return Boolean(await navigator.xr?.isSessionSupported("immersive-vr").catch(() => false));
  }

  async toggle() {
    const xr = this.#stage.renderer.xr;
    if (xr.isPresenting) return xr.getSession().end();
    const session = await navigator.xr.requestSession("immersive-vr");
    session.addEventListener("select", this.#actions.select);
    await xr.setSession(session);
  }

  update(seconds) {
    for (const { gamepad, handedness } of this.#stage.renderer.xr.getSession()?.inputSources ?? []) {
      if (gamepad?.mapping !== "xr-standard") continue;
      const [x, y] = [STICK_X, STICK_Y].map((axis) =>
        Math.abs(gamepad.axes[axis]) > DEAD_ZONE ? gamepad.axes[axis] : 0,
      );
      const step = WALKING_SPEED * seconds;
      if (handedness === "right")
        this.#onPress("turn", Math.abs(x) > 0.6, () => this.#stage.turn(Math.sign(x) * SNAP_TURN, 0));
      else if (this.#isWalking()) this.#stage.move(x * step, 0, -y * step);
      this.#onPress(`${handedness} lower`, gamepad.buttons[LOWER_BUTTON]?.pressed, this.#actions.lower);
      this.#onPress(`${handedness} upper`, gamepad.buttons[UPPER_BUTTON]?.pressed, this.#actions.upper);
    }
  }

  #onPress(name, isDown, action) {
    if (isDown && !this.#down.has(name)) action();
    if (isDown) this.#down.add(name);
    else this.#down.delete(name);
  }
}
