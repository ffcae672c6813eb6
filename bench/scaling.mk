# Models the step on 8, 16 and 32 workers. For another network: make bench-scaling SCALING="my.cfg --batch 32"
SCALING ?= bench/workloads/resnet18.cfg

.PHONY: bench-scaling
bench-scaling: $(PROGRAM)
	$(PYTHON) bench/scaling.py --trainer "$(abspath $(PROGRAM))" $(SCALING)
