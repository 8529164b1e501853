"""The chip side of neurodyn: number formats, the compiler, integer simulators, fit and cost."""
