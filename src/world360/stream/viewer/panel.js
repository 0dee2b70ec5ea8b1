// Everything on the page but the canvas. What comes from a world is only ever set as text.
export const element = (id) => document.getElementById(id);

const REST_AFTER = 4000; // milliseconds without input, before the controls fade
const isTouch = matchMedia("(pointer: coarse)").matches;

export function setText(id, text) {
  const node = element(id);
  if (node.textContent !== (text ?? "")) node.textContent = text;
  node.hidden = !text;
}

function setPressed(id, isPressed) {
  element(id).setAttribute("aria-pressed", isPressed);
}

export function describe({ title, prompt, size, fps, generator, splatCount }) {
  document.title = title ? `${title} · world360` : "world360";
  setText("title", title || "world360");
  setText("prompt", prompt);
  const facts = [
    size?.join("×"),
    fps && `${Number(fps.toFixed(2))} fps`,
    generator && `${generator} generator`,
    splatCount && `${splatCount.toLocaleString("en")} splats`,
  ];
  setText("facts", facts.filter(Boolean).join(" · "));
}

export function showMode({ isWalking, showsInvented }) {
  setPressed("panorama", !isWalking);
  setPressed("walk", isWalking);
  setPressed("invented", showsInvented);
  element("legend").hidden = !showsInvented;
  element("legend").querySelector(".now").hidden = isWalking;
  element("stick").hidden = !(isWalking && isTouch);
  const hints = isTouch
    ? ["Drag to look · pinch to zoom", "Drag to look · use the stick to walk"]
    : ["Drag to look · scroll to zoom", "Drag to look · W A S D to walk · Q E down and up · R to return"];
  setText("hint", hints[Number(isWalking)]);
}

export function showPlayback(video) {
  const minutes = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
  const refresh = () => {
    setPressed("play", !video.paused);
    setPressed("sound", !video.muted);
    element("seek").value = video.currentTime / video.duration || 0;
    setText("clock", `${minutes(video.currentTime)} / ${minutes(video.duration || 0)}`);
  };
  for (const event of ["play", "pause", "timeupdate", "volumechange", "durationchange"])
    video.addEventListener(event, refresh);
  element("seek").oninput = ({ target }) => (video.currentTime = target.value * (video.duration || 0));
  element("playback").hidden = false;
  refresh();
}

export function restWhenIdle() {
  let timer;
  const wake = () => {
    document.body.classList.remove("resting");
    clearTimeout(timer);
    timer = setTimeout(() => document.body.classList.add("resting"), REST_AFTER);
  };
  for (const event of ["pointermove", "pointerdown", "keydown"]) addEventListener(event, wake);
  // A clicked control would otherwise keep the keys for itself.
  addEventListener("click", (event) => event.detail && document.activeElement.blur());
}
