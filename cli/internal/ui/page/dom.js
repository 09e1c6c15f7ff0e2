// el is the only way in which data reaches the document, and it takes strings as text.
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);

// fill keeps each key's button across updates, and with it the keyboard's focus.
export function fill(list, rows, note) {
  const old = new Map([...list.children].map((child) => [child.dataset.key, child]));
  const next = rows.map(({ key, pressed, click, content }) => {
    const button = old.get(key) ?? el('button', '');
    button.dataset.key = key;
    button.ariaPressed = pressed;
    button.onclick = click;
    button.replaceChildren(...content.filter(Boolean));
    return button;
  });
  if (note) next.push(el('p', 'quiet', note));
  const kept = new Set(next);
  for (const child of [...list.children]) if (!kept.has(child)) child.remove();
  next.forEach((child, i) => list.children[i] === child || list.insertBefore(child, list.children[i] ?? null));
}

// bar draws each [class, amount] as its share of total.
export function bar(total, ...parts) {
  return el('span', 'bar', ...parts.filter(([, amount]) => amount > 0).map(([name, amount]) => {
    const part = el('span', name);
    part.style.width = `${100 * amount / total}%`;
    return part;
  }));
}

const numbers = new Intl.NumberFormat('en');
export const number = (n) => numbers.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const join = (...parts) => parts.filter(Boolean).join(' · ');

export function bytes(n = 0) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 6);
  return power ? `${(n / 1024 ** power).toFixed(1)} ${' KMGTPE'[power]}iB` : `${n} B`;
}

export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  if (minutes < 1) return 'under a minute';
  return minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}
