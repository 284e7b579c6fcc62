"""A GPU through the real server. `command` starts one that has a GPU."""

import subprocess

from tests.server.process import GRADWIRE


class Service:
    command = GRADWIRE

    def test_info_meta_and_stored_tensors_tell_where_things_are(self, start_server):
        server = start_server("--require-gpu", command=self.command)
        with server.client() as http:
            devices = http.get("/v1/info").json()["devices"]
            assert [device["name"] for device in devices[:2]] == ["cpu", "gpu:0"]
            assert devices[1]["memory"] > 0

            def evaluate(**request):
                reply = http.post("/v1/eval/grad", json={"program": "sum(w * w)", **request})
                assert reply.status_code == 200, reply.text
                return reply.json()

            inline = {"inputs": {"w": [1, 2]}}
            assert evaluate(**inline)["meta"]["device"] == "cpu"
            for engine in ("fused", "reference"):
                reply = evaluate(**inline, device="gpu", engine=engine)
                assert (reply["meta"]["device"], reply["meta"]["engine"]) == ("gpu:0", engine)
                assert reply["outputs"]["grad_w"]["data"] == [2, 4]

            assert http.put("/v1/tensors/w?device=gpu", json=[1, 2]).status_code == 200
            for _ in range(3):
                reply = evaluate(inputs={"w": {"ref": "w"}}, store={"grad_w": "w"})
                assert reply["meta"]["device"] == "gpu:0"
            assert [t["device"] for t in http.get("/v1/tensors").json()["tensors"]] == ["gpu:0"]
            stored = http.get("/v1/tensors/w", headers={"accept": "application/json"})
            assert stored.json()["data"] == [8, 16]

            checked = evaluate(inputs={"w": {"ref": "w"}}, expect={"grad_w": {"ref": "w"}})
            assert checked["report"]["outputs"]["grad_w"]["max_abs_error"] == 16
            in_place = {"inputs": {"x": {"ref": "w"}, "y": 9}}
            assert http.post("/v1/ops/less_/forward", json=in_place).status_code == 200
            stored = http.get("/v1/tensors/w", headers={"accept": "application/json"})
            assert stored.json()["data"] == [True, False]
        assert "no_gpu" not in server.events("start")[0]
        assert not server.events("fault")

    def test_running_out_of_gpu_memory_spoils_only_that_request(self, start_server):
        server = start_server("--max-gpu-memory", "8MiB", command=self.command)
        with server.client() as http:

            def make(mebibytes, **fields):
                request = {"program": f"arange({mebibytes * 2**17}) * x", "inputs": {"x": 2.0}}
                return http.post(
                    "/v1/eval/forward",
                    json=request | {"device": "gpu", **fields},
                    headers={"accept": "application/msgpack"},
                )

            refused = make(9)
            assert (refused.status_code, refused.json()["code"]) == (422, "over_budget")
            assert make(5, store={"out": "held"}).status_code == 200
            crowded = make(5)
            assert (crowded.status_code, crowded.json()["code"]) == (503, "overloaded")
            assert "retry-after" in crowded.headers
            assert make(2).status_code == 200
            http.delete("/v1/tensors/held")
            assert make(7).status_code == 200
            assert http.get("/healthz").status_code == 200

    def test_doctor_checks_the_gpu(self):
        command = [*self.command, "doctor", "--require-gpu"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        rows = [line.split() for line in done.stdout.splitlines()]
        assert [(row[0], row[-1]) for row in rows[1:3]] == [("cpu", "ok"), ("gpu:0", "ok")]
