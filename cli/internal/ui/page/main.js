import { byId, count, el, fill, join, number } from './dom.js';
import { Grid } from './grid.js';
import { sprite, stateOf, states } from './marks.js';
import * as parts from './parts.js';

// fleet holds the latest of each part that dray has sent.
const fleet = { status: { state: 'loading' }, totals: null, deliveries: [], troubles: [], sites: [], marks: '' };
// dray narrows the page to a delivery or a reason. The rest is done here.
const choice = { delivery: '', reason: '', state: '', node: '' };
const grid = new Grid(pickNode);
let events, lastFrame;

function connect() {
  events?.close();
  // A browser allows six connections to one server, so a hidden tab gives its own up.
  if (document.hidden) return showStatus({ ...fleet.status, state: 'loading' });
  events = new EventSource(`events?${new URLSearchParams({ delivery: choice.delivery, reason: choice.reason })}`);
  events.onerror = () => showStatus({
    ...fleet.status, state: 'stale', notices: [], since: fleet.status.state === 'live' ? lastFrame : fleet.status.since,
    problem: 'dray ui does not answer. Start it again, and this page goes on.',
  });
  events.onmessage = ({ data }) => {
    const news = JSON.parse(data);
    Object.assign(fleet, news);
    lastFrame = new Date();
    if (fleet.totals.lost) return narrow({ delivery: '' });
    if (news.status) showStatus(fleet.status);
    showLists();
    if (news.sites || 'marks' in news || news.status) showNodes();
    showDetails();
  };
}

function narrow(change) {
  Object.assign(choice, change, { state: '' });
  connect();
}

function showStatus({ state, server, namespace, problem, since, notices = [] }) {
  document.body.dataset.state = state;
  document.title = state === 'stale' ? 'Not live · Drayage' : 'Drayage';
  byId('state').textContent = { loading: 'Loading', live: 'Live', stale: 'Not live' }[state];
  byId('server').textContent = join(server, state === 'live' && (namespace || 'all namespaces'));
  const stale = problem && problem + (since ? ` What follows was last live at ${new Date(since).toLocaleString()}.` : '');
  byId('notices').replaceChildren(...[stale, ...notices].filter(Boolean).map((text) => el('p', 'notice', text)));
}

// A page that is not live cannot say that there is nothing.
const ifLive = (text) => (fleet.status.state === 'live' ? text : 'Not known.');

function showLists() {
  const { totals, deliveries, troubles } = fleet;
  const unlisted = Object.values(totals.deliveries).reduce((a, b) => a + b, 0) - deliveries.length;
  byId('totals').replaceChildren(...parts.totals(totals, choice.delivery));
  fill(byId('deliveries'), deliveries.map((d) => ({
    key: d.uid, pressed: d.uid === choice.delivery, content: parts.delivery(d),
    click: () => narrow({ delivery: d.uid === choice.delivery ? '' : d.uid, reason: '' }),
  })), deliveries.length ? unlisted > 0 && `And ${number(unlisted)} more. dray ui -n shows one namespace.` : ifLive('None yet. dray pull starts one.'));
  fill(byId('troubles'), troubles.map((t) => ({
    key: `${t.reason} ${t.failed}`, pressed: t.reason === choice.reason, content: parts.trouble(t),
    click: () => narrow({ reason: t.reason === choice.reason ? '' : t.reason }),
  })), troubles.length === 0 && ifLive('Nothing has failed, and nothing is held up.'));
}

function showNodes() {
  const wanted = byId('filter').value.trim().toLowerCase(), counts = {};
  let next = 0, shown = 0;
  const sites = fleet.sites.map((site) => {
    const wholeSite = site.name.toLowerCase().includes(wanted), nodes = [];
    for (const name of site.nodes) {
      const mark = fleet.marks[next++], state = stateOf(mark);
      if (!state || !(wholeSite || name.includes(wanted))) continue;
      counts[state] = (counts[state] ?? 0) + 1;
      if (!choice.state || choice.state === state) nodes.push({ name, mark });
    }
    shown += nodes.length;
    return { name: site.name, nodes };
  }).filter((site) => site.nodes.length > 0);

  const named = sites.filter((site) => site.name).length;
  byId('shown').textContent = (shown < next ? `${number(shown)} of ` : '') + count(next, 'node') + (named ? ` at ${count(named, 'site')}` : '');
  const focus = join(choice.delivery && (fleet.deliveries.find((d) => d.uid === choice.delivery)?.name ?? 'One delivery'), choice.reason);
  Object.assign(byId('focus'), { hidden: !focus, textContent: `${focus} ✕`, ariaLabel: `Show more than ${focus}` });
  fill(byId('legend'), Object.entries(states).map(([state, label]) => ({
    key: state, pressed: state === choice.state,
    content: [sprite(state === 'pulling' ? '5' : state[0], 12), `${label} `, el('b', '', number(counts[state] ?? 0))],
    click: () => {
      choice.state = state === choice.state ? '' : state;
      showNodes();
    },
  })));
  grid.show(sites, next ? 'No node matches.' : ifLive('No node is known. dray gettoken --print-join-command prints the command for a device.'));
}

function pickNode(name) {
  grid.picked = choice.node = name;
  showDetails();
}

async function showDetails() {
  const name = choice.node, panel = byId('node');
  let content = [];
  try {
    const response = name && await fetch(`node?${new URLSearchParams({ name })}`);
    if (response) content = response.ok ? parts.node(await response.json()) : [el('p', '', `${name}: ${await response.text()}`)];
  } catch {
    content = [el('p', '', `${name}: dray ui does not answer.`)];
  }
  if (name !== choice.node) return;
  byId('details').hidden = !name;
  // An update that changes nothing would still drop the user's selection.
  if (content.map((part) => part.textContent).join('') !== panel.textContent) panel.replaceChildren(...content);
}

byId('filter').oninput = showNodes;
byId('focus').onclick = () => narrow({ delivery: '', reason: '' });
byId('close').onclick = () => pickNode('');
matchMedia('(prefers-color-scheme: dark)').onchange = showNodes;
document.onvisibilitychange = connect;
connect();
