// A stream, through the bridge's WebSocket. Like WorldSource, it reports to a listener: see main.js.
import { H264Decoder, StillDecoder } from "./decoders.js";

const RETRY = 700; // milliseconds
const SILENCE = 4000; // a publisher sends its status every second

export class LiveSource {
  #listener;
  #wishes = new URLSearchParams({ splats: "spz", mask: "true" });
  #socket;
  #silence;
  #run = null;
  #pictureSequence = -1;
  #splats = { version: 0, files: [] };
  #hasWholeSplats = false;
  #jpeg = new StillDecoder((header, image) => this.#show(header, image));
  #mask = new StillDecoder((_, image) => this.#listener.mask(image));
  #h264 = new H264Decoder(
    (header, frame) => this.#show(header, frame),
    () => {
      this.#wishes.set("video", "jpeg");
      this.#socket.close();
    },
  );

  constructor(listener) {
    this.#listener = listener;
  }

  /** The page's own address may choose `video`, `width`, `fps` and `splats`. */
  async start() {
    const chosen = new URLSearchParams(location.search);
    const takesH264 = !chosen.has("width") && !chosen.has("fps") && (await H264Decoder.isAvailable());
    this.#wishes.set("video", takesH264 ? "h264" : "jpeg");
    for (const name of ["video", "width", "fps", "splats"])
      if (chosen.has(name)) this.#wishes.set(name, chosen.get(name));
    this.#connect();
  }

  update() {}

  #connect() {
    const address = new URL(`ws?${this.#wishes}`, location);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(address));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#setState("waiting", "Waiting for the stream…");
    socket.onmessage = ({ data }) => {
      const length = new DataView(data).getUint32(0, true);
      this.#receive(
        JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, length))),
        new Uint8Array(data, 4 + length),
      );
    };
    socket.onclose = ({ reason }) => {
      this.#setState("offline", reason || "Reconnecting…");
      setTimeout(() => this.#connect(), reason ? 5 * RETRY : RETRY);
    };
  }

  #receive(header, payload) {
    if (header.run !== this.#run) {
      this.#run = header.run;
      this.#pictureSequence = -1;
      this.#splats = { version: 0, files: [] };
    }
    if (header.topic === "end") return this.#setState("ended", header.error && `The run failed: ${header.error}`);
    this.#setState("live", header.topic === "status" && !header.frames ? "Waiting for the first frame…" : null);
    this.#silence = setTimeout(() => this.#setState("waiting", "Waiting for the stream…"), SILENCE);
    if (header.topic === "status") this.#listener.describe(header);
    else if (header.topic === "jpeg") this.#jpeg.decode(header, payload);
    else if (header.topic === "h264") this.#h264.decode(header, payload);
    else if (header.topic === "mask") this.#mask.decode(header, payload);
    else if (header.topic === "splats") this.#addChunk(header, payload);
  }

  #setState(state, notice) {
    clearTimeout(this.#silence);
    this.#listener.state(state);
    this.#listener.notice(notice);
  }

  #show(header, image) {
    if (header.run !== this.#run || header.sequence < this.#pictureSequence) return image.close();
    this.#pictureSequence = header.sequence;
    this.#listener.camera(header.camera);
    this.#listener.picture(image);
  }

  /** The first world is shown as it comes; an update waits until it is whole. */
  #addChunk({ version, chunk, chunks, count }, bytes) {
    if (version !== this.#splats.version) this.#splats = { version, files: [] };
    const { files } = this.#splats;
    if (chunk !== files.length) return; // sent again after a reconnection
    files.push({ type: this.#wishes.get("splats"), bytes });
    if (files.length === chunks || !this.#hasWholeSplats) this.#listener.splats(count ? [...files] : []);
    this.#hasWholeSplats ||= files.length === chunks;
  }
}
