// Mouse, touch and keys.
export const WALKING_SPEED = 1.5; // metres a second
const RUNNING = 4; // times as fast, with Shift
const TURNING_SPEED = 1.4; // radians a second
const COASTING_SECONDS = 0.18;

export class Controls {
  #stage;
  #isWalking;
  #pointers = new Map();
  #held = new Set();
  #spin = { right: 0, up: 0, at: 0 }; // radians a second, at the end of a drag
  #stick = { right: 0, forward: 0 };

  /** `shortcuts` maps letters, and " ", to what they do. */
  constructor(stage, stick, isWalking, shortcuts) {
    this.#stage = stage;
    this.#isWalking = isWalking;
    this.#listenToPointers(stage.renderer.domElement);
    this.#listenToStick(stick);
    addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches(":focus-visible:is(input)")) return;
      this.#held.add(event.code);
      const action = shortcuts[event.key.toLowerCase()];
      if (!action || event.repeat || (event.key === " " && event.target.matches("button"))) return;
      event.preventDefault();
      action();
    });
    addEventListener("keyup", (event) => this.#held.delete(event.code));
    addEventListener("blur", () => this.#held.clear());
  }

  update(seconds) {
    const axis = (positive, negative) => this.#held.has(positive) - this.#held.has(negative);
    const [right, forward] = [axis("KeyD", "KeyA") + this.#stick.right, axis("KeyW", "KeyS") + this.#stick.forward];
    const turn = [axis("ArrowRight", "ArrowLeft"), axis("ArrowUp", "ArrowDown")];
    if (this.#isWalking()) {
      const step =
        WALKING_SPEED * seconds * (this.#held.has("ShiftLeft") || this.#held.has("ShiftRight") ? RUNNING : 1);
      const motion = [right, axis("KeyE", "KeyQ"), forward];
      if (motion.some(Boolean)) this.#stage.move(...motion.map((amount) => amount * step));
    } else {
      turn[0] += right;
      turn[1] += forward;
    }
    if (turn.some(Boolean)) this.#stage.turn(...turn.map((amount) => amount * TURNING_SPEED * seconds));

    const spin = this.#spin;
    if (!this.#pointers.size && Math.hypot(spin.right, spin.up) > 0.02) {
      this.#stage.turn(spin.right * seconds, spin.up * seconds);
      spin.right *= Math.exp(-seconds / COASTING_SECONDS);
      spin.up *= Math.exp(-seconds / COASTING_SECONDS);
    }
  }

  #listenToPointers(canvas) {
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
      this.#spin = { right: 0, up: 0, at: event.timeStamp };
    });
    canvas.addEventListener("pointermove", (event) => {
      const before = this.#pointers.get(event.pointerId);
      if (!before) return;
      this.#pointers.set(event.pointerId, event);
      const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
      if (other) {
        const gap = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
        this.#spin.right = this.#spin.up = 0;
        this.#approach(gap(event) / gap(before));
      } else {
        const right = (before.clientX - event.clientX) * this.#stage.radiansPerPixel;
        const up = (event.clientY - before.clientY) * this.#stage.radiansPerPixel;
        const seconds = Math.max(event.timeStamp - before.timeStamp, 16) / 1000;
        this.#spin = { right: right / seconds, up: up / seconds, at: event.timeStamp };
        this.#stage.turn(right, up);
      }
    });
    canvas.addEventListener("lostpointercapture", (event) => {
      this.#pointers.delete(event.pointerId);
      if (event.timeStamp - this.#spin.at > 60) this.#spin.right = this.#spin.up = 0; // it had come to rest
    });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#approach(Math.exp(-event.deltaY / 700));
    });
  }

  /** A pinch or the wheel zooms a panorama, and walks in the 3D world. */
  #approach(factor) {
    if (this.#isWalking()) this.#stage.move(0, 0, 2 * Math.log(factor));
    else this.#stage.zoom(factor);
  }

  #listenToStick(pad) {
    const set = (right, forward) => {
      const length = Math.max(1, Math.hypot(right, forward));
      this.#stick = { right: right / length, forward: forward / length };
      pad.firstElementChild.style.translate = `${this.#stick.right * 70}% ${this.#stick.forward * -70}%`;
    };
    const follow = (event) => {
      const radius = pad.clientWidth / 2;
      if (pad.hasPointerCapture(event.pointerId)) set(event.offsetX / radius - 1, 1 - event.offsetY / radius);
    };
    pad.addEventListener("pointerdown", (event) => {
      pad.setPointerCapture(event.pointerId);
      follow(event);
    });
    pad.addEventListener("pointermove", follow);
    pad.addEventListener("lostpointercapture", () => set(0, 0));
  }
}
