.PHONY: demo test gpu

ifeq ($(OS),Windows_NT)
demo:
	$(error On Windows, run: uv run ktray search)

test:
	$(error On Windows, run: uv run --extra dev pytest)
else
demo:
	@sh scripts/make-venv ktray .
	.venv/bin/ktray search

test:
	@sh scripts/make-venv pytest '.[dev]'
	.venv/bin/python -m pytest --numprocesses 2 --dist loadfile
endif

# Needs neither Ray nor Optuna, so it takes the Python that is active.
gpu:
	python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no GPU.')"
	python -m pytest -m '' tests/kernels
	python -m benchmarks.training --device cuda
