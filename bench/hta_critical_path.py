"""Has HolisticTraceAnalysis find the critical path of one step, for bench/speed.py.

usage: hta_critical_path.py TRACE
"""

import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

trace = Path(sys.argv[1]).resolve()
analysis = TraceAnalysis(trace_files={0: str(trace)}, trace_dir=str(trace.parent))
graph, found = analysis.critical_path_analysis(rank=0, annotation="ProfilerStep", instance_id=1)
sys.exit(0 if found else "no critical path was found")
