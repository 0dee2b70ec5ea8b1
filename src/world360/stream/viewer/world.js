// A finished world, played from its files. Like LiveSource, it reports to a listener: see main.js.
const MASK_DRIFT = 0.12; // seconds, before the mask's video is put back in step

export class WorldSource {
  video = null; // stays null for a photo
  #listener;
  #files;
  #record;
  #mask = null;
  #shown = new Map(); // from a video to the time of its last picture

  constructor(files, listener) {
    this.#files = new Set(files);
    this.#listener = listener;
  }

  async start() {
    const listener = this.#listener;
    const record = (this.#record = await (await fetch("world/world.json")).json());
    listener.describe({ ...record, title: record.input, fps: record.frames.length > 1 ? record.fps : null });
    this.#reportCamera(0);
    const type = ["spz", "ply"].find((suffix) => this.#files.has(`splats.${suffix}`));
    if (type) listener.splats([{ type, url: `world/splats.${type}` }]);

    if (this.#files.has("panorama.mp4")) {
      this.video = this.#open("panorama.mp4");
      this.video.play().catch(() => {}); // a browser may want a click first
      if (this.#files.has("observed.mp4")) listener.maskIsAvailable();
    } else {
      listener.picture(await bitmap(this.#files.has("panorama.jpg") ? "panorama.jpg" : "skybox.png"));
      if (this.#files.has("observed.png")) listener.mask(await bitmap("observed.png"));
    }
  }

  update(needsMask) {
    const video = this.video;
    if (!video) return;
    if (this.#hasNewPicture(video)) {
      this.#reportCamera(video.currentTime);
      this.#listener.picture(video);
    }
    if (needsMask) this.#followWithMask(video);
    else this.#mask?.pause();
  }

  #followWithMask(video) {
    const mask = (this.#mask ??= this.#open("observed.mp4"));
    if (mask.paused !== video.paused) video.paused ? mask.pause() : mask.play().catch(() => {});
    const time = Math.min(video.currentTime, mask.duration); // the sound may outlast the pictures
    const drift = Math.abs(mask.currentTime - time);
    if (this.#hasNewPicture(mask)) this.#listener.mask(mask);
    else if (mask.seeking || mask.readyState < mask.HAVE_CURRENT_DATA) return;
    if (drift > (video.paused ? 0.001 : MASK_DRIFT)) mask.currentTime = time;
  }

  /** Polled, because browsers stop `requestVideoFrameCallback` while a headset has the page. */
  #hasNewPicture(video) {
    if (video.seeking || video.readyState < video.HAVE_CURRENT_DATA) return false;
    const isNew = this.#shown.get(video) !== video.currentTime;
    this.#shown.set(video, video.currentTime);
    return isNew;
  }

  #open(name) {
    const video = Object.assign(document.createElement("video"), {
      loop: true,
      muted: true,
      playsInline: true,
      preload: "auto",
    });
    video.addEventListener("error", () => this.#listener.notice(`This browser cannot play ${name}.`));
    for (const event of ["canplay", "seeked"]) video.addEventListener(event, () => this.#shown.delete(video));
    video.src = `world/${name}`;
    return document.body.appendChild(video);
  }

  #reportCamera(time) {
    const {
      frames,
      input_size: [width, height],
    } = this.#record;
    let [low, high] = [0, frames.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (frames[middle].time <= time + 1e-4) low = middle;
      else high = middle - 1;
    }
    this.#listener.camera({ ...frames[low], width, height });
  }
}

async function bitmap(name) {
  const response = await fetch(`world/${name}`);
  if (!response.ok) throw new Error(`The world has no ${name}.`);
  return createImageBitmap(await response.blob());
}
