-- A history as version 1 of the schema stores it. It never changes: every later release must open it.
PRAGMA application_id = 1264009800;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE details (
            run INTEGER PRIMARY KEY REFERENCES runs (id), request TEXT NOT NULL, result TEXT NOT NULL);
INSERT INTO "details" VALUES(1,'{"action": "bench", "candidate": {"name": "mine.py", "text": "7364d98b0b1bb5fc5e4a4006665d627a44f2aea48fb93e1c4d0de93d43110089"}, "problem": {"name": "double.py", "text": "d4f3256a7961e954ecb8c21f12f50629edd4685b8b6d40ab82d2649204551ce8"}, "local_files": [], "device": "auto", "size": "auto", "overrides": {}, "arch": null, "timeout_s": 600.0, "stock_build": false, "check": {"precision": "tf32", "random": "same", "seed": 0, "atol": 0.0001, "rtol": 0.0001}, "compile_modes": null, "cuda_graph": false, "sweep": null, "sweep_values": [], "counters_for": null, "vary": [], "sanitizer_tools": ["memcheck", "racecheck", "synccheck", "initcheck"]}','{"status": "ok", "summary": "Correct, and takes 0.02708 ms: no clear difference from eager.", "action": "bench", "source_hash": "7364d98b0b1bb5fc5e4a4006665d627a44f2aea48fb93e1c4d0de93d43110089", "diagnostics": [], "findings": [{"code": "few_outputs", "message": "The outputs are too few to tell which precision the kernel computes in.", "severity": "note"}, {"code": "no_custom_kernel", "message": "No extension was built: the answer comes from PyTorch alone.", "severity": "warning"}], "builds": [], "kernels": [], "timings": [{"name": "candidate", "median_ms": 0.027080499876319664, "low_ms": 0.02643999960127985, "high_ms": 0.027783000405179337, "samples_ms": [0.10256199948344147, 0.019256000086897984, 0.014647000170953106], "peak_memory_bytes": null, "speedup": null}, {"name": "eager", "median_ms": 0.02773200003503007, "low_ms": 0.027330999728292227, "high_ms": 0.02810300065902993, "samples_ms": [0.49197299995284993, 0.02160099938919302, 0.015769000128784683], "peak_memory_bytes": null, "speedup": {"ratio": 1.0240579074125624, "low": 0.9837310344348968, "high": 1.0628971665214995}}], "graph_timings": [], "change": null, "roofline": {"flops": 0, "moved_bytes": 16, "peak_flops_per_s": 6171607665.000876, "peak_bytes_per_s": 5450687238.005915}, "timelines": [], "counters": null, "listings": [], "sweep": [], "variants": [], "check": {"token": "65167a0368d64ce2877064ba167203c9", "precision": "tf32", "tightest": null, "truth": "float64", "random": "same", "trials": [{"name": "plain inputs", "seed": 0, "passed": true, "over_bound": 0.0}, {"name": "signed inputs", "seed": 1000000, "passed": true, "over_bound": 0.0}, {"name": "signed inputs \u00d7 100", "seed": 2000000, "passed": true, "over_bound": 0.0}, {"name": "signed inputs \u00d7 0.03125", "seed": 3000000, "passed": true, "over_bound": 0.0}, {"name": "plain inputs", "seed": 4000000, "passed": true, "over_bound": 0.0}, {"name": "plain inputs, after timing", "seed": 5000000, "passed": true, "over_bound": 0.0}], "shown_trial": 5, "outputs": [{"name": "output", "shape": [2], "dtype": "float32", "max_error": 0.0, "reference_error": 0.0, "over_bound": 0.0, "wrong": 0, "not_finite": 0, "unwritten": 0, "worst": [{"index": [0], "reference": 0.07685244083404541, "candidate": 0.07685244083404541, "error": 0.0, "over_bound": 0.0, "unwritten": false}, {"index": [1], "reference": 1.2335247993469238, "candidate": 1.2335247993469238, "error": 0.0, "over_bound": 0.0, "unwritten": false}], "histogram": {"edges": [1e-06, 1.778279410038923e-06, 3.162277660168379e-06, 5.623413251903491e-06, 1e-05, 1.778279410038923e-05, 3.1622776601683795e-05, 5.623413251903491e-05, 0.0001, 0.00017782794100389227, 0.00031622776601683794, 0.0005623413251903491, 0.001, 0.0017782794100389228, 0.0031622776601683794, 0.005623413251903491, 0.01, 0.01778279410038923, 0.03162277660168379, 0.05623413251903491, 0.1, 0.1778279410038923, 0.31622776601683794, 0.5623413251903491, 1.0, 1.7782794100389228, 3.1622776601683795, 5.623413251903491, 10.0, 17.78279410038923, 31.622776601683793, 56.23413251903491, 100.0, 177.82794100389228, 316.22776601683796, 562.341325190349, 1000.0, 1778.2794100389228, 3162.2776601683795, 5623.413251903491, 10000.0, 17782.794100389227, 31622.776601683792, 56234.13251903491, 100000.0, 177827.94100389228, 316227.7660168379, 562341.3251903491, 1000000.0], "counts": [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]}, "pattern": null}], "allclose": {"passed": true, "atol": 0.0001, "rtol": 0.0001, "disagreement": null}, "seconds": 0.0, "peak_memory_bytes": null}, "shapes": [], "tensors": [{"role": "input", "name": "input[0]", "shape": [2], "dtype": "float32"}, {"role": "output", "name": "output", "shape": [2], "dtype": "float32"}], "device": "cpu", "device_name": "AMD EPYC", "size": "full", "elapsed_s": 19.80596866199994, "run_id": null}');
CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, action TEXT NOT NULL, status TEXT NOT NULL,
            summary TEXT NOT NULL, problem TEXT NOT NULL, candidate TEXT NOT NULL, source_hash TEXT NOT NULL,
            device_name TEXT NOT NULL, size TEXT NOT NULL, conditions TEXT NOT NULL, median_ms REAL, low_ms REAL,
            high_ms REAL, eager_ms REAL);
INSERT INTO "runs" VALUES(1,1.79818101550348591801e+09,'bench','ok','Correct, and takes 0.02708 ms: no clear difference from eager.','double','mine.py','7364d98b0b1bb5fc5e4a4006665d627a44f2aea48fb93e1c4d0de93d43110089','AMD EPYC','full','["d4f3256a7961e954", "full", [], "AMD EPYC", true]',2.70804998763196635991e-02,2.64399996012798510491e-02,2.7783000405179336667e-02,2.77320000350300688296e-02);
CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "texts" VALUES('7364d98b0b1bb5fc5e4a4006665d627a44f2aea48fb93e1c4d0de93d43110089','import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.rand(2)]
');
INSERT INTO "texts" VALUES('d4f3256a7961e954ecb8c21f12f50629edd4685b8b6d40ab82d2649204551ce8','import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.rand(2)]
');
CREATE INDEX runs_by_conditions ON runs (conditions, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
