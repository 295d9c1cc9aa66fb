"""What a report says in words, on the terminal and on the page."""

from systolith.device import Memory
from systolith.report.host import is_language_model, left_out
from systolith.report.schema import Accuracy, Difference, Energy, Generation, OutputErrors, Report
from systolith.report.text import byte_size, count, dimensions, significant
from systolith_hw.config import Config
from systolith_model.quantize.measure import EXACT


def heading(report: Report) -> str:
    title = f"{report['graph']} on {report['backend']}"
    if not report["cycles_from"]:
        return title
    config = Config(**report["hardware"])
    array = dimensions([config.rows, config.columns])
    bus = f"{config.bus_bits}-bit bus, " * (config.beat_parts > 1)
    stalls = "" if report["stalls"] is None else f", random stalls (seed {report['stalls']})"
    return f"{title}: {array} array, {bus}{Memory(**report['memory'])} memory{stalls}"


def findings(report: Report) -> list[str]:
    """The totals."""
    total, sentences = report["total"], []
    if "generation" in report:
        sentences += _generation(report["generation"], report["clock_mhz"])
    if total["cycles"]:
        sentences.append(_time(report))
    if total["vector_cycles"]:
        share = total["vector_cycles"] / total["cycles"]
        sentences.append(f"The vector unit works in {share:.1%} of those cycles.")
    if total["cycles"] and report["energy"]:
        energy = significant(total["energy_microjoules"])
        sentences.append(
            f"The accelerator and its memory take an estimated {energy} microjoules, "
            f"by {prices(report['energy'])}."
        )
    if image := report["footprint"]["memory_bytes"]:
        sentences.append(
            f"The memory image takes {byte_size(image)}, and the design has "
            f"{byte_size(report['footprint']['storage_bytes'])} of storage on chip."
        )
    if total["executed_macs"] != total["macs"]:
        sentences.append(
            f"The file asks for {total['macs']:,} MACs; {total['executed_macs']:,} are executed."
        )
    for output in report["outputs"]:
        if output["snr_db"] is not None and "errors" not in report:
            sentences.append(_quantization(output["key"], output["snr_db"]))
    if "top1" in report.get("accuracy", {}):
        sentences.append(_accuracy(report["accuracy"]))
    if "perplexity" in report.get("accuracy", {}):
        sentences.append(_perplexity(report["accuracy"]))
    for output, errors in zip(report["outputs"], report.get("errors", ()), strict=False):
        is_index = output["scale"] is None and "float" not in output["dtype"]
        sentences.append(_errors(errors, report["accuracy"]["samples"], is_index))
    return sentences


def omitted(report: Report) -> str:
    """What every time and rate of the report leaves out."""
    macs, language = report["total"]["macs"], is_language_model(report)
    return left_out(report["segments"], **report["host"], all_macs=macs, language=language)


def prices(energy: Energy) -> str:
    table = energy["table"] and f"the prices in {energy['table']}"
    return (
        f"{table or 'published 45 nm prices'}, with the memory priced as {energy['memory'].upper()}"
    )


def verdict(report: Report) -> str:
    if mismatch := report["mismatch"]:
        return f"MISMATCH: {mismatch['message']}."
    if report["match"]:
        seconds = report["simulation"]["seconds"]
        confirmed = report["accuracy"]["confirmed"] if "accuracy" in report else 0
        samples = f" on {count(confirmed, 'sample')}" if confirmed else ""
        layers, values = report["checked"]["layers"], report["checked"]["values"]
        steps = sum(layer["placement"] == "host" for layer in report["layers"])
        return (
            f"MATCH: the RTL equals the golden model bit for bit in {count(layers, 'layer')} and "
            f"{count(values, 'value')}{samples} (simulated in {seconds:.2f} s). "
            f"Not compared: {count(steps, 'host step')}."
        )
    if report["cycles_from"] and not report["segments"]:
        return "No RTL ran: the graph has no layer for the accelerator."
    return "No RTL ran."


def clues(report: Report) -> list[str]:
    """After a mismatch. These lines are not wrapped, so that they can be copied."""
    mismatch = report["mismatch"]
    if not mismatch or not mismatch["command"]:
        return []
    waves = [f"For waves round that cycle: {mismatch['waves']}"] if "waves" in mismatch else []
    return [f"The command: {mismatch['command']}", *waves]


def _time(report: Report) -> str:
    total = report["total"]
    text = f"{total['cycles']:,} cycles at {total['utilization']:.1%} utilization"
    if report["cycles_from"] == "estimate":
        text = f"An estimated {text}"
    if "inferences_per_second" in total:
        text += (
            f"; at {report['clock_mhz']:g} MHz, {total['milliseconds']:,.3f} ms "
            f"or {total['inferences_per_second']:,.1f} inferences a second"
        )
    return f"{text}. That leaves out {omitted(report)}."


def _generation(generation: Generation, clock: float | None) -> list[str]:
    prefill, decode = generation["prefill"], generation["decode"]
    prompt = f"The prompt has {count(generation['prompt_tokens'], 'token')}"
    ending = ", and then the text ends" * generation["ended"]
    sentences = [f"{prompt}; the model writes {count(generation['tokens'], 'token')}{ending}."]

    def rate(tokens: float | None) -> str:
        return f", or {significant(tokens)} tokens a second at {clock:g} MHz" if tokens else ""

    if prefill["cycles"]:
        sentences.append(
            f"The prompt and the first token take {prefill['cycles']:,} cycles in "
            f"{count(prefill['starts'], 'start')}"
            f"{rate(generation.get('prompt_tokens_per_second'))}."
        )
    if cycles := sorted({token["cycles"] for token in decode} - {0}):
        spread = f" to {cycles[-1]:,}" * (len(cycles) > 1)
        sentences.append(
            f"Each later token takes {cycles[0]:,}{spread} cycles and an estimated "
            f"{significant(decode[0]['energy_microjoules'])} microjoules"
            f"{rate(generation.get('tokens_per_second'))}."
        )
    return sentences


def _perplexity(accuracy: Accuracy) -> str:
    return (
        f"Perplexity on {count(accuracy['samples'], 'token')}: {accuracy['perplexity']:.2f}; "
        f"the file as it is scores {accuracy['reference_perplexity']:.2f}. They choose the same "
        f"token for {accuracy['agreement']:.2%}, with a mean Kullback-Leibler divergence of "
        f"{accuracy['divergence']:.4f}."
    )


def _quantization(output: str, ratio: float) -> str:
    if ratio == EXACT:
        return f"After quantization, {output} equals that of the file's graph."
    return (
        f"After quantization, {output} has a signal-to-noise ratio of {ratio:.1f} dB "
        "against the file's graph."
    )


def _accuracy(accuracy: Accuracy) -> str:
    return (
        f"Top-1 accuracy on {count(accuracy['samples'], 'sample')}: {accuracy['top1']:.2%}; "
        f"the file as it is scores {accuracy['reference_top1']:.2%}. "
        f"They give the same label for {accuracy['agreement']:.2%}."
    )


def _errors(errors: OutputErrors, samples: int, is_index: bool) -> str:
    """Integers without a scale may be classes, of which it only matters whether they are equal."""

    def describe(difference: Difference) -> str:
        if difference["equal"] == 1:
            return "no error"
        if difference["rmse"] is None or difference["max_error"] is None:
            return "values that are NaN or infinite"
        equal = f"{difference['equal']:.2%} of its values equal, " if is_index else ""
        return (
            f"{equal}an RMS error of {difference['rmse']:.4g}, a largest error of "
            f"{difference['max_error']:.4g} and a signal-to-noise ratio of "
            f"{difference['snr_db']:.1f} dB"
        )

    text = (
        f"On {count(samples, 'sample')}, {errors['key']} has "
        f"{describe(errors['against_reference'])} against the file's graph."
    )
    if errors["against_targets"] and errors["reference_against_targets"]:
        text += (
            f" Against the targets it has {describe(errors['against_targets'])}; "
            f"the file as it is has {describe(errors['reference_against_targets'])}."
        )
    return text
