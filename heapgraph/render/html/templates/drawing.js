// Pan and zoom, by moving a drawing's viewBox.
function setUpDrawing(figure) {
  const STEP = 1.3;
  const svg = figure.querySelector("svg");
  const view = svg.viewBox.baseVal;
  const whole = { x: view.x, y: view.y, width: view.width, height: view.height };

  const zoom = (factor, x = view.x + view.width / 2, y = view.y + view.height / 2) => {
    const width = Math.min(Math.max(view.width / factor, 60), whole.width * 3);
    const scale = width / view.width;
    view.x = x - (x - view.x) * scale;
    view.y = y - (y - view.y) * scale;
    view.width *= scale;
    view.height *= scale;
  };
  const pan = (right, down) => {
    const pixels = svg.getScreenCTM().a;
    view.x += right / pixels;
    view.y += down / pixels;
  };
  const actions = {
    in: () => zoom(STEP),
    out: () => zoom(1 / STEP),
    fit: () => Object.assign(view, whole),
  };
  const keys = {
    "+": actions.in,
    "=": actions.in,
    "-": actions.out,
    0: actions.fit,
    ArrowLeft: () => pan(-40, 0),
    ArrowRight: () => pan(40, 0),
    ArrowUp: () => pan(0, -40),
    ArrowDown: () => pan(0, 40),
  };

  for (const button of figure.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", actions[button.dataset.zoom]);
  }
  svg.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  // A plain wheel scrolls the page. A pinch on a touchpad arrives with ctrlKey set.
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const pointer = new DOMPoint(event.clientX, event.clientY);
    const { x, y } = pointer.matrixTransform(svg.getScreenCTM().inverse());
    zoom(STEP ** Math.max(-1, Math.min(1, -event.deltaY / 30)), x, y);
  });

  let last = null;
  svg.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    last = event;
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!last) return;
    pan(last.clientX - event.clientX, last.clientY - event.clientY);
    last = event;
  });
  svg.addEventListener("lostpointercapture", () => (last = null));
}

document.querySelectorAll(".drawing").forEach(setUpDrawing);
