"""Measure the responses that ktray, pyKT and plain PyTorch train a second, on one core or a GPU.

python -m benchmarks.training
"""

import argparse

import torch

from benchmarks import contenders, peers, workloads
from benchmarks.contenders import Contender, Measurement
from benchmarks.markdown import print_header, print_row
from benchmarks.workloads import Workload

MODELS = ["dkvmn", "sakt", "dkt", "akt"]
PARTS = ["peers", "vocabulary", "sharing"]


def measure(
    contender: Contender, workload: Workload, options: argparse.Namespace, processes: int = 1
) -> Measurement:
    data, _ = workloads.load_data(workload.data, options.simulated)
    return contenders.measure(
        contender, workload.config, data, options.device, options.seconds, processes
    )


def selected_workloads(options: argparse.Namespace) -> list[Workload]:
    return [
        workload
        for workload in workloads.ON_PUBLIC_SETS
        if workload.model in options.models and workload.data in options.data
    ]


def compare_with_peers(options: argparse.Namespace) -> None:
    """Print ktray's rate beside pyKT's and plain PyTorch's, and as a share of the peak FLOP/s."""
    has_pykt = peers.is_pykt_installed()
    if not has_pykt:
        print(f"pyKT is left out. To include it, run: {peers.INSTALL_COMMAND}")
    peak_flops = contenders.peak_flops(options.device)
    print_header(
        f"Responses a second. The peak is a matrix product's {peak_flops / 1e9:,.0f} GFLOP/s.",
        ["model", "data", "ktray", "pyKT", "ratio", "plain", "of peak", "peak MB: ktray / pyKT"],
    )
    for workload in selected_workloads(options):
        data, data_label = workloads.load_data(workload.data, options.simulated)
        ktray = measure(contenders.with_ktray, workload, options)
        plain = measure(contenders.with_plain_pytorch, workload, options)
        flops = ktray.responses_per_second * workloads.flops_per_response(workload, data)

        pykt_cells = ["–", "–"]
        memory_cell = f"{ktray.peak_megabytes:,.0f}"
        if has_pykt:
            pykt = measure(contenders.with_pykt, workload, options)
            speedup = ktray.responses_per_second / pykt.responses_per_second
            pykt_cells = [f"{pykt.responses_per_second:,.0f}", f"{speedup:.1f}×"]
            memory_cell += f" / {pykt.peak_megabytes:,.0f}"
        print_row(
            workload.label,
            data_label,
            f"{ktray.responses_per_second:,.0f}",
            *pykt_cells,
            f"{plain.responses_per_second:,.0f}",
            f"{flops / peak_flops:.1%}",
            memory_cell,
        )


def compare_vocabulary_sizes(options: argparse.Namespace) -> None:
    """Print how much longer a response takes ktray when there are many skills or many items."""
    print_header(
        "Large vocabularies, on simulated students.",
        ["model", "skills", "items", "responses a second", "time a response", "peak MB"],
    )
    for model in options.models:
        rates = []
        for workload in workloads.by_vocabulary_size(model):
            data, _ = workloads.load_data(workload.data, options.simulated)
            ktray = measure(contenders.with_ktray, workload, options)
            rates.append(ktray.responses_per_second)
            slowdown = rates[0] / ktray.responses_per_second  # The first has a small vocabulary.
            print_row(
                workload.label,
                f"{data.histories.skill_count - 1:,}",  # Both counts include the unknown id.
                f"{data.histories.item_count - 1:,}",
                f"{ktray.responses_per_second:,.0f}",
                f"{slowdown:.2f}×",
                f"{ktray.peak_megabytes:,.0f}",
            )


def compare_gpu_sharing(options: argparse.Namespace) -> None:
    """Print the total rate of processes that share a GPU, on each model's first data set."""
    print_header(
        "Responses a second, summed over the processes on one card.",
        ["model", "data", *(f"{processes} at once" for processes in options.processes)],
    )
    first_workloads: dict[str, Workload] = {}
    for workload in selected_workloads(options):
        first_workloads.setdefault(workload.model, workload)

    for workload in first_workloads.values():
        _, data_label = workloads.load_data(workload.data, options.simulated)
        rate_cells = []
        for processes in options.processes:
            total = measure(contenders.with_ktray, workload, options, processes)
            rate_cells.append(f"{total.responses_per_second:,.0f}")
        print_row(workload.label, data_label, *rate_cells)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--seconds", type=float, default=3.0, help="the shortest time for each measurement")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--data", nargs="+", choices=workloads.PUBLIC_SETS, default=workloads.PUBLIC_SETS)
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="sharing runs only on cuda")
    add("--processes", nargs="+", type=int, default=[1, 2, 4, 8], help="how many share the card")
    add("--simulated", action="store_true", help="simulate the data sets, and download none")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. Use --device cpu.")
    return options


def main() -> None:
    options = parse_options()
    on_gpu = options.device == "cuda"
    hardware = torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, {hardware}, one thread")
    if "peers" in options.parts:
        compare_with_peers(options)
    if "vocabulary" in options.parts:
        compare_vocabulary_sizes(options)
    if "sharing" in options.parts and on_gpu:
        compare_gpu_sharing(options)


if __name__ == "__main__":
    main()
