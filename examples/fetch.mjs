// The value and gradient of Rosenbrock's function, with nothing but fetch. Needs Node 18 or later.

const server = process.env.GRADWIRE_URL ?? "http://localhost:8000";
const key = process.env.GRADWIRE_API_KEY;

const reply = await fetch(`${server}/v1/eval/grad`, {
  method: "POST",
  headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
  body: JSON.stringify({
    program: "f = sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)",
    inputs: { x: [-1.5, 1, 2] },
    outputs: ["f", "grad_x"],
  }),
});
const body = await reply.json();
if (!reply.ok) throw new Error(`${body.code}: ${body.detail}`);

console.log(JSON.stringify({ f: body.outputs.f.data[0], gradient: body.outputs.grad_x.data }));
