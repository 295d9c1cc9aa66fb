"""An epilogue, as the fields of DRAIN that say what arithmetic it does."""

from systolith.driver.lower.kernels import Addition, Epilogue


def drain_fields(epilogue: Epilogue) -> dict[str, int]:
    fields = {
        "mode": epilogue.mode,
        "double_round": epilogue.double_round,
        "table": epilogue.table_use,
        **epilogue.clamp._asdict(),
    }
    if epilogue.blocks:
        fields |= {"total_shift": epilogue.blocks.shift, "factors": epilogue.operand is not None}
    if addition := epilogue.addition:
        parts = {"total": {**addition.total._asdict(), **addition.clamp._asdict()}}
        if isinstance(addition, Addition):
            parts["left"] = {"offset": addition.offsets[0], **addition.left._asdict()}
            parts["right"] = {"offset": addition.offsets[1], **addition.right._asdict()}
            fields["subtract"] = addition.subtract
        else:
            fields |= dict(zip(addition._fields, addition[:3], strict=False), weighted=1)
        fields |= {f"{side}_{name}": x for side, part in parts.items() for name, x in part.items()}
    return fields
