// Decoding a live stream's pictures. Both decoders drop what they have no time for.

/** JPEG and PNG: while one is being decoded, only the newest waits. */
export class StillDecoder {
  #waiting = null;
  #isBusy = false;

  constructor(output) {
    this.output = output;
  }

  async decode(header, bytes) {
    this.#waiting = { header, bytes };
    if (this.#isBusy) return;
    this.#isBusy = true;
    while (this.#waiting) {
      const next = this.#waiting;
      this.#waiting = null;
      const image = await createImageBitmap(new Blob([next.bytes])).catch(() => null);
      if (image) this.output(next.header, image);
    }
    this.#isBusy = false;
  }
}

const H264_BACKLOG = 12; // frames

export class H264Decoder {
  #decoder = null;
  #format = "";
  #headers = new Map(); // of the frames in the decoder, by timestamp
  #count = 0;
  #awaitsKeyframe = true;

  constructor(output, onFailure) {
    this.output = output;
    this.onFailure = onFailure;
  }

  static async isAvailable() {
    return "VideoDecoder" in self && (await VideoDecoder.isConfigSupported({ codec: "avc1.42c028" })).supported;
  }

  decode(header, bytes) {
    if (this.#decoder?.state !== "configured" || this.#decoder.decodeQueueSize > H264_BACKLOG)
      this.#awaitsKeyframe = true;
    if (this.#awaitsKeyframe && !header.key) return;
    try {
      if (header.key) this.#prepare(header, bytes);
      this.#awaitsKeyframe = false;
      const timestamp = this.#count++;
      this.#headers.set(timestamp, header);
      this.#decoder.decode(new EncodedVideoChunk({ type: header.key ? "key" : "delta", timestamp, data: bytes }));
    } catch {
      this.onFailure();
    }
  }

  /** Start afresh if the format changed, the browser took the decoder back, or it is far behind. */
  #prepare({ width, height }, keyframe) {
    const codec = codecOf(keyframe);
    const format = `${codec} ${width} ${height}`;
    const isOpen = this.#decoder?.state === "configured";
    if (isOpen && format === this.#format && this.#decoder.decodeQueueSize <= H264_BACKLOG) return;
    if (isOpen) this.#decoder.close();
    this.#format = format;
    this.#headers.clear();
    this.#decoder = new VideoDecoder({
      output: (frame) => {
        this.output(this.#headers.get(frame.timestamp), frame);
        this.#headers.delete(frame.timestamp);
      },
      error: (error) => error.name === "QuotaExceededError" || this.onFailure(), // that one is for an idle decoder
    });
    this.#decoder.configure({ codec, optimizeForLatency: true });
  }
}

/** "avc1." and the profile, constraints and level, which open the sequence parameter set. */
function codecOf(bytes) {
  const start = bytes.findIndex(
    (byte, i) => (byte & 31) === 7 && bytes[i - 1] === 1 && bytes[i - 2] === 0 && bytes[i - 3] === 0,
  );
  return `avc1.${[...bytes.subarray(start + 1, start + 4)].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
