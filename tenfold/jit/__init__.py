"""The driver: IR in, a `Program` out.

devices.py       the back end for a device's name
lowered.py       the text of any stage; page.py shows it as HTML, beside excerpt.py's source
profile.py       the times of a call's source lines, as text and as HTML
instrumented.py  compiles a program with the probes that take those times
compiler.py      runs the passes and LLVM, behind the caches of code
cpu.py  cuda.py  the two back ends, which implement backend.py
"""
