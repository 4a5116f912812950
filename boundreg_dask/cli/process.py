"""How the command behaves as a process: its messages, and its exit codes."""

import gc
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from boundreg_dask.errors import InputError, redact


@contextmanager
def importing() -> Iterator[None]:
    """Imports make a great many objects that last, and the garbage collector would search them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(redact(getattr(record, "with_flags", record.getMessage())), err=True)


class _BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        log, messages = logging.getLogger("boundreg_dask"), _Messages()
        log.setLevel(logging.INFO)
        log.addHandler(messages)
        try:
            return super().invoke(context)
        except InputError as error:
            raise _BadInput(str(error)) from None
        except click.UsageError as error:
            raise click.UsageError(redact(error.format_message()), error.ctx) from None
        except (BrokenPipeError, click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except OSError as error:
            remedy = "Check the disk's space and permissions; the same command then does what is left."
            raise _BadInput(f"{redact(error)}. {remedy}") from None
        except MemoryError:
            raise _BadInput("The memory ran out. Use fewer --workers, or state a limit with --memory.") from None
        except KeyboardInterrupt:
            click.echo("\nStopped. The same command does what is left.", err=True)
            context.exit(130)
        except Exception as error:
            library = type(error).__module__.partition(".")[0]  # these are there only with the `s3` extra
            if library == "botocore":
                raise _BadInput(f"S3 failed: {redact(error)}. Check the credentials and the endpoint.") from None
            if library == "aiohttp":
                raise _BadInput(f"A download failed: {redact(error)}. The same command does what is left.") from None
            click.echo(redact(traceback.format_exc()), err=True, nl=False)
            context.exit(1)
        finally:
            log.removeHandler(messages)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        gc.set_threshold(100_000)  # numba goes on importing as it loads its kernels
        for name in ("distributed.batched", "distributed.client", "distributed.core", "tornado.application"):
            logging.getLogger(name).disabled = True  # they print tracebacks for a lost scheduler, which we report
        try:
            return super().__call__(*arguments, **options)
        finally:
            gc.freeze()  # collecting everything at exit takes long
