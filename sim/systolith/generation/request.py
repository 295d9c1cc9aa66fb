"""What `generate` is asked for, checked before any long work."""

from dataclasses import dataclass

from systolith.options import FOR_GRAPHS_ONLY, Options, parse_number
from systolith.report.text import count
from systolith_model.errors import InputError, require
from systolith_model.language.model import LanguageModel


@dataclass(frozen=True)
class Request:
    prompt: str
    tokens: int
    chat: bool
    system: str | None
    temperature: float
    ignore_eos: bool
    context: int | None = None

    def __post_init__(self) -> None:
        for name, kind in (("tokens", int), ("temperature", float)):
            number = parse_number(f"--{name}", str(getattr(self, name)), kind)
            object.__setattr__(self, name, number)
        object.__setattr__(self, "context", parse_number("--context", self.context, int))
        require(self.tokens > 0, f"--tokens must be 1 or more, not {self.tokens}")
        require(
            0 <= self.temperature <= 1e6,
            f"--temperature must be from 0 to a million, not {self.temperature}",
        )
        require(self.chat or self.system is None, "--system needs --chat")
        for option, text in (("--prompt", self.prompt), ("--system", self.system or "")):
            require(isinstance(text, str), f"{option} must be text, not {type(text).__name__}")
            try:
                text.encode()
            except UnicodeEncodeError:
                raise InputError(f"{option} is not valid UTF-8") from None

    def unused(self, backend: str) -> list[str]:
        """An estimate chooses no tokens."""
        given = {"--temperature": self.temperature, "--ignore-eos": self.ignore_eos}
        idle = [name for name in given if given[name] and backend == "estimate"]
        return [f"{name} does nothing with --backend {backend}" for name in idle]

    def prompt_tokens(self, model: LanguageModel) -> list[int]:
        text = self.prompt
        if self.chat:
            if model.chat_template is None:
                raise InputError("it has no chat template; leave out --chat")
            text = model.chat_template.render(text, self.system)
        tokens, context = model.tokenizer.encode(text), model.dimensions.context
        require(tokens, "the prompt has no tokens, and the model has none to begin with")
        require(
            len(tokens) + self.tokens <= context,
            f"the prompt's {count(len(tokens), 'token')} and --tokens {self.tokens:,} exceed the "
            f"model's context of {context:,}",
        )
        least = len(tokens) + self.tokens - 1
        require(
            self.context is None or least <= self.context <= context,
            f"--context must be from the {least:,} tokens that this run attends to, to the model's "
            f"{context:,}, not {self.context}",
        )
        return tokens


def check_options(options: Options) -> None:
    defaults = Options()
    for name in FOR_GRAPHS_ONLY:
        value, default = getattr(options, name), getattr(defaults, name)
        unset = value is None or (isinstance(value, str | bool | dict) and value in (default, {}))
        require(unset, f"--{name.replace('_', '-')} is not for a language model")
    require(options.weight_bits != "auto", "--weight-bits is 4 or 8 for a language model")
