// Hamiltonian Monte Carlo for a dose-response curve. The server runs each whole trajectory, and
// this file draws the random numbers. Needs Node 18 or later.

const server = process.env.GRADWIRE_URL ?? "http://localhost:8000";
const key = process.env.GRADWIRE_API_KEY;
const draws = Number(process.argv[2] ?? 2000);
const warmUp = 100;

// The bioassay of Racine, Grieve, Flühler and Smith (1986): five animals at each log dose.
const data = { dose: [-0.86, -0.3, -0.05, 0.73], deaths: [0, 1, 3, 5] };

const program = `
def potential(q):
    logits = q[0] + q[1] * dose
    return sum(5 * softplus(logits) - deaths * logits) + sum(q * q) / 200

def force(q):
    return -grad(potential(q), q)

def energy(q, p):
    return potential(q) + sum(p * p) / 2

before = energy(q, p)
pull = force(q)
for _ in range(steps):
    p += step / 2 * pull
    q += step * p
    pull = force(q)
    p += step / 2 * pull
gain = energy(q, p) - before
return q, gain
`;

async function trajectory(inputs) {
  const reply = await fetch(`${server}/v1/eval/forward`, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    // `steps` shapes the loop, so it is a constant. `step` varies, so it is an input.
    body: JSON.stringify({ program, attrs: { steps: 12 }, inputs: { ...data, ...inputs } }),
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(`${body.code}: ${body.detail}`);
  return { proposal: body.outputs.q.data, gain: Number(body.outputs.gain.data[0]) };
}

// Lehmer's generator, since Math.random takes no seed.
let seed = 1;
const uniform = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());

const chain = [];
let q = [0, 1];
let accepted = 0;
for (let i = -warmUp; i < draws; i++) {
  const step = 0.3 + 0.4 * uniform();
  const { proposal, gain } = await trajectory({ q, p: q.map(normal), step });
  const accepts = uniform() < Math.exp(-gain);
  if (accepts) q = proposal;
  if (i >= 0) {
    chain.push(q);
    accepted += accepts / draws;
  }
}

const average = (f) => q.map((_, k) => chain.reduce((sum, x) => sum + f(x[k], k), 0) / draws);
const mean = average((x) => x);
const deviation = average((x, k) => (x - mean[k]) ** 2).map(Math.sqrt);
console.log(JSON.stringify({ mean, deviation, accepted }));
