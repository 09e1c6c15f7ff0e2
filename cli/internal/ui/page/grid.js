import { byId, join, number } from './dom.js';
import { colour, sprite, stateOf, states } from './marks.js';

const margin = 16, gap = 18, heading = 20, narrowest = 128, fewestRows = 5;

// layOut puts each site in a tile of whole columns, and the tiles in rows.
function layOut(sites, width) {
  const total = sites.reduce((sum, site) => sum + site.nodes.length, 0);
  const pitch = total <= 300 ? 22 : total <= 2500 ? 15 : 11;
  const room = width - 2 * margin + gap, columns = Math.max(1, Math.floor(room / (narrowest + gap))), column = room / columns;
  const across = (span) => Math.max(1, Math.floor((span * column - gap) / pitch));
  let used = 0, y = 12, bottom = 0;
  const tiles = sites.map((site) => {
    const needed = Math.ceil(site.nodes.length / (across(1) * Math.max(fewestRows, Math.sqrt(site.nodes.length))));
    const span = sites.length === 1 || needed > columns / 2 ? columns : needed;
    if (used + span > columns) [used, y] = [0, bottom + 12];
    const tile = { ...site, x: Math.round(margin + used * column), y, across: across(span) };
    tile.bottom = y + heading + Math.ceil(site.nodes.length / tile.across) * pitch;
    used += span;
    bottom = Math.max(bottom, tile.bottom);
    return tile;
  });
  return { tiles, pitch, height: bottom + margin };
}

function shorten(pen, text, width) {
  let shown = text;
  for (let n = text.length - 1; n > 0 && pen.measureText(shown).width > width; n--) shown = `${text.slice(0, n)}…`;
  return shown;
}

// Grid draws only what is scrolled into view, on one canvas of that size.
export class Grid {
  #canvas = byId('grid');
  #scroller = byId('scroller');
  #sites = [];
  #layout = layOut([], 0);
  #picked = '';
  #empty = '';

  constructor(pick) {
    const tip = byId('tip');
    new ResizeObserver(() => this.show(this.#sites, this.#empty)).observe(this.#scroller);
    this.#scroller.onscroll = () => this.#draw();
    this.#canvas.onclick = (event) => pick(this.#at(event)?.name ?? '');
    this.#canvas.onmouseleave = () => { tip.hidden = true; };
    this.#canvas.onmousemove = (event) => {
      const node = this.#at(event);
      this.#canvas.style.cursor = node ? 'pointer' : '';
      tip.hidden = !node;
      if (!node) return;
      tip.textContent = join(node.name, states[stateOf(node.mark)]);
      tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8)}px`;
      tip.style.top = `${event.clientY - 32}px`;
    };
    this.#canvas.onkeydown = (event) => {
      if (event.key === 'Escape') pick('');
      if (!event.key.startsWith('Arrow')) return;
      event.preventDefault();
      pick(this.#step(event.key));
    };
  }

  // show takes [{name, nodes: [{name, mark}]}], and what to say if there are none.
  show(sites, empty) {
    [this.#sites, this.#empty] = [sites, empty];
    this.#layout = layOut(sites, this.#scroller.clientWidth);
    byId('extent').style.height = `${this.#layout.height}px`;
    this.#draw();
  }

  set picked(name) {
    this.#picked = name;
    this.#draw();
  }

  #at({ offsetX: x, offsetY }) {
    const { tiles, pitch } = this.#layout, y = offsetY + this.#scroller.scrollTop;
    const tile = tiles.find((t) => x >= t.x && x < t.x + t.across * pitch && y >= t.y + heading && y < t.bottom);
    return tile?.nodes[Math.floor((y - tile.y - heading) / pitch) * tile.across + Math.floor((x - tile.x) / pitch)];
  }

  // step names the neighbour of the picked node, and scrolls to it.
  #step(key) {
    const { tiles, pitch } = this.#layout;
    const all = tiles.flatMap((tile) => tile.nodes.map(({ name }, i) => ({ name, across: tile.across, y: tile.y + Math.floor(i / tile.across) * pitch })));
    const from = all.findIndex(({ name }) => name === this.#picked);
    const next = from < 0 ? all[0] : all[from + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -all[from].across, ArrowDown: all[from].across }[key]];
    if (!next) return this.#picked;
    const lowest = next.y + heading + 2 * pitch - this.#scroller.clientHeight;
    this.#scroller.scrollTop = Math.min(Math.max(this.#scroller.scrollTop, lowest), next.y);
    return next.name;
  }

  #draw() {
    const { tiles, pitch } = this.#layout, { clientWidth: width, clientHeight: height, scrollTop: top } = this.#scroller;
    const canvas = this.#canvas, pen = canvas.getContext('2d'), size = pitch - Math.round(pitch / 5), sprites = {};
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = '12px system-ui, sans-serif';
    const text = colour('text'), quiet = colour('quiet');
    pen.fillStyle = quiet;
    pen.strokeStyle = text;
    pen.lineWidth = 2;
    if (tiles.length === 0) pen.fillText(this.#empty, margin, 28, width - 2 * margin);

    for (const tile of tiles.filter((t) => t.bottom > top && t.y < top + height)) {
      const total = number(tile.nodes.length), name = shorten(pen, tile.name || 'No site', tile.across * pitch - pen.measureText(total).width - 6);
      pen.fillStyle = text;
      pen.fillText(name, tile.x, tile.y - top + 13);
      pen.fillStyle = quiet;
      pen.fillText(total, tile.x + pen.measureText(name).width + 6, tile.y - top + 13);
      tile.nodes.forEach((node, i) => {
        const x = tile.x + (i % tile.across) * pitch, y = Math.round(tile.y - top) + heading + Math.floor(i / tile.across) * pitch;
        if (y < -pitch || y > height) return;
        pen.drawImage(sprites[node.mark] ??= sprite(node.mark, size), x, y, size, size);
        if (node.name === this.#picked) pen.strokeRect(x - 2, y - 2, size + 4, size + 4);
      });
    }
  }
}
