// A mark is a node's state as one character; see grid.go. Each has a shape as well as a colour.
export const states = { done: 'Has its images', pulling: 'Pulling', waiting: 'Waiting', offline: 'Offline', failed: 'Failed', idle: 'No task' };

const letters = { d: 'done', w: 'waiting', o: 'offline', f: 'failed', i: 'idle', '-': null };
export const stateOf = (mark) => (mark in letters ? letters[mark] : 'pulling');

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// sprite draws a mark once, to be copied for each node.
export function sprite(mark, cssSize) {
  const canvas = document.createElement('canvas'), size = Math.round(cssSize * devicePixelRatio);
  canvas.width = canvas.height = size;
  const pen = canvas.getContext('2d'), state = stateOf(mark), line = Math.max(1, Math.round(size / 10)), half = size / 2;
  pen.fillStyle = pen.strokeStyle = colour(state);
  pen.lineWidth = line;
  const square = (inset) => pen.roundRect(inset, inset, size - 2 * inset, size - 2 * inset, size / 5);
  const stroke = (...points) => {
    pen.moveTo(points[0] * size, points[1] * size);
    pen.lineTo(points[2] * size, points[3] * size);
  };
  switch (state) {
    case 'done':
      square(0);
      pen.fill();
      break;
    case 'idle':
      square(size / 5);
      pen.fill();
      break;
    case 'pulling':
      square(line / 2);
      pen.stroke();
      pen.clip();
      pen.fillRect(0, Math.round(size * (0.8 - 0.06 * mark)), size, size);
      break;
    case 'waiting':
      pen.arc(half, half, size / 3.4, 0, 2 * Math.PI);
      pen.fill();
      break;
    case 'offline':
      pen.arc(half, half, half - line, 0, 2 * Math.PI);
      stroke(0.2, 0.8, 0.8, 0.2);
      pen.stroke();
      break;
    case 'failed':
      pen.lineWidth = size / 4.2;
      pen.lineCap = 'round';
      stroke(0.16, 0.16, 0.84, 0.84);
      stroke(0.16, 0.84, 0.84, 0.16);
      pen.stroke();
  }
  return canvas;
}
