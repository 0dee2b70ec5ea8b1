// Joins a source (a finished world or a stream) to the stage, the controls and the panel.
import { Controls } from "./controls.js";
import { Headset } from "./headset.js";
import { LiveSource } from "./live.js";
import * as panel from "./panel.js";
import { Sky } from "./sky.js";
import { fromWorld, Stage } from "./stage.js";
import { WorldSource } from "./world.js";

const { element } = panel;

class Viewer {
  stage = new Stage(element("canvas"));
  #sky = new Sky();
  #source;
  #mode = { isWalking: false, showsInvented: false };
  #facts = {};
  #camera = null; // the input's, at the frame on show
  #splatFiles = [];
  #splatView = null;

  async start() {
    const files = await (await fetch("files.json")).json();
    this.#source = files ? new WorldSource(files, this) : new LiveSource(this);
    this.stage.scene.add(this.#sky);
    this.#sky.visible = false;

    const isWalking = () => this.#mode.isWalking;
    const toggleWalk = () => this.#setMode({ isWalking: !isWalking() });
    const toggleInvented = () => this.#setMode({ showsInvented: !this.#mode.showsInvented });
    const togglePlay = () => this.#withVideo((video) => (video.paused ? video.play() : video.pause()));
    const toggleSound = () => this.#withVideo((video) => (video.muted = !video.muted));
    const fullScreen = () =>
      document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
    const goBack = () => this.#camera && this.stage.lookAs(this.#camera);
    const shortcuts = { " ": togglePlay, m: toggleSound, v: toggleWalk, i: toggleInvented, f: fullScreen, r: goBack };
    const controls = new Controls(this.stage, element("stick"), isWalking, shortcuts);
    const headset = new Headset(this.stage, isWalking, {
      select: togglePlay,
      lower: toggleWalk,
      upper: toggleInvented,
    });
    const buttons = {
      play: togglePlay,
      sound: toggleSound,
      panorama: () => this.#setMode({ isWalking: false }),
      walk: () => this.#setMode({ isWalking: true }),
      invented: toggleInvented,
      fullscreen: fullScreen,
      vr: () => {
        this.#withVideo((video) => (video.muted = false));
        headset.toggle().catch((error) => this.notice(`Cannot enter VR: ${error.message}`));
      },
    };
    for (const [id, action] of Object.entries(buttons)) element(id).onclick = action;
    element("fullscreen").hidden = !document.fullscreenEnabled;
    Headset.isAvailable().then((isAvailable) => (element("vr").hidden = !isAvailable));
    panel.showMode(this.#mode);
    panel.restWhenIdle();

    await this.#source.start();
    this.#withVideo(panel.showPlayback);
    this.stage.run((seconds) => {
      this.#source.update(this.#mode.showsInvented);
      controls.update(seconds);
      headset.update(seconds);
    });
  }

  // What a source reports.

  picture(image) {
    if (!this.#sky.visible && element("badge").hidden) this.notice(null);
    this.#sky.picture.show(image);
    this.#sky.visible = true;
    this.stage.redraw();
  }

  mask(image) {
    this.maskIsAvailable();
    this.#sky.observed.show(image);
    if (this.#mode.showsInvented) this.#markInvented();
  }

  maskIsAvailable() {
    element("invented").disabled = false;
  }

  camera(camera) {
    if (!this.#camera) this.stage.lookAs(camera);
    this.#camera = camera;
    this.#sky.setCamera(camera);
  }

  splats(files) {
    this.#splatFiles = files;
    element("walk").disabled = false;
    if (this.#mode.isWalking) this.#showSplats();
  }

  describe(facts) {
    panel.describe(Object.assign(this.#facts, facts));
  }

  state(state) {
    panel.setText("badge", state);
    element("badge").dataset.state = state;
  }

  notice(text) {
    panel.setText("notice", text);
  }

  #withVideo(action) {
    if (this.#source.video) action(this.#source.video);
  }

  #setMode(change) {
    if ((change.isWalking && element("walk").disabled) || (change.showsInvented && element("invented").disabled))
      return;
    const wasWalking = this.#mode.isWalking;
    const { isWalking } = Object.assign(this.#mode, change);
    panel.showMode(this.#mode);
    if (isWalking && !wasWalking) {
      this.#withVideo((video) => video.pause());
      if (this.#camera) this.stage.body.position.copy(fromWorld(this.#camera.position));
      this.#showSplats();
    }
    if (this.#splatView) this.#splatView.visible = isWalking;
    this.#markInvented();
  }

  /** The panorama stays behind the splats, where it fills any gaps. */
  async #showSplats() {
    const button = element("walk");
    button.setAttribute("aria-busy", true);
    try {
      const { SplatView } = await import("./splats.js");
      this.stage.scene.add((this.#splatView ??= new SplatView(this.stage, this.#sky.observed)));
      this.#splatView.visible = this.#mode.isWalking;
      this.describe({ splatCount: await this.#splatView.show(this.#splatFiles) });
      this.#markInvented();
    } catch (error) {
      this.notice(`Cannot show the splats: ${error.message ?? error}`);
    }
    button.removeAttribute("aria-busy");
  }

  #markInvented() {
    this.#sky.uniforms.showsInvented.value = this.#mode.showsInvented;
    this.#sky.uniforms.outlinesCamera.value = !this.#mode.isWalking;
    this.#splatView?.showInvented(this.#mode.showsInvented, this.#camera?.position ?? [0, 0, 0]);
    this.stage.redraw();
  }
}

try {
  await new Viewer().start();
} catch (error) {
  panel.setText("notice", `The viewer cannot start: ${error.message}`);
}
