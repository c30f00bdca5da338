"""Each supported harness, really installed, and the least set-up with which it talks to a scripted model."""

import json
import os
from pathlib import Path

from support.harness import bare_environment, node_path, npm_install, pip_install, require_namespace

KEY = "sk-fake-0123456789abcdefghijklmnop"
PACKAGES = {
    "claude-2.1.148": ("@anthropic-ai/claude-code", "2.1.148", "claude"),
    "claude-2.1.358": ("@anthropic-ai/claude-code", "2.1.358", "claude"),
    "codex": ("@openai/codex", "0.177.3", "codex"),
    "gemini": ("@google/gemini-cli", "0.72.0", "gemini"),
    "pi": ("@earendil-works/pi-coding-agent", "1.10.0", "pi"),
    "opencode": ("opencode-ai", "1.19.5", "opencode"),
    "openclaw": ("openclaw", "2026.9.6", "openclaw"),
    "openclaw-2026.2.9": ("openclaw", "2026.2.9", "openclaw"),
    "hermes": ("hermes-agent", "0.19.0", "hermes"),
    "nanobot": ("nanobot-ai", "0.3.5", "nanobot"),
    "smolagents": ("smolagents[openai]", "1.26.0", "python"),
    "langgraph": ("langgraph", "1.3.6", "python"),
    "autogen": ("autogen-agentchat", "0.7.5", "python"),
    "traced": ("pydantic-ai-slim[openai]", "2.85.0", "python"),
}
FROM_PYPI = {
    "hermes": [],
    "nanobot": [],
    "smolagents": [],
    "langgraph": ["langchain-openai==1.8.11"],
    "autogen": ["autogen-ext[openai]==0.7.5"],
    "traced": [
        "openinference-instrumentation-openai==0.1.81",
        "opentelemetry-sdk==1.46.2",
        "opentelemetry-exporter-otlp-proto-http==1.46.2",
    ],
}
"""With what else each needs."""
QUIET = (
    *("DO_NOT_TRACK", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING", "PI_OFFLINE"),
    *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_AUTOUPDATE"),
    *("OPENCLAW_SKIP_CHANNELS", "OPENCLAW_DISABLE_BONJOUR", "OPENCLAW_NO_AUTO_UPDATE"),
    *("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"),
)


def installed(name):
    """The program, and a PATH that it runs with."""
    require_namespace()
    package, version, program = PACKAGES[name]
    if name in FROM_PYPI:
        return pip_install(package, version, *FROM_PYPI[name]) / program, os.environ["PATH"]
    path = node_path((24, 16))
    return npm_install(package, version, path) / program, path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def environment_for(name, home: Path, path, url):
    """Writes the harness's settings into a fresh home."""
    variables = bare_environment(home, path) | dict.fromkeys(QUIET, "1")
    match name.partition("-")[0]:
        case "claude":
            variables |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}
        case "codex":
            quiet = "check_for_update_on_startup = false\n[analytics]\nenabled = false\n[feedback]\nenabled = false\n"
            write(home / ".codex/config.toml", f'openai_base_url = "{url}/v1"\n{quiet}')
            variables["CODEX_API_KEY"] = KEY
        case "gemini":
            settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
            write(home / ".gemini/settings.json", settings | {"privacy": {"usageStatisticsEnabled": False}})
            variables |= {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}
        case "pi":
            provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": KEY, "models": [{"id": "m"}]}
            write(home / ".pi/agent/models.json", {"providers": {"scripted": provider}})
        case "opencode":
            provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}}
            write(home / ".config/opencode/opencode.json", {"provider": {"scripted": provider | {"models": {"m": {}}}}})
        case "openclaw":
            provider = {
                "baseUrl": url,
                "apiKey": KEY,
                "api": "anthropic-messages",
                "models": [{"id": "m", "name": "m"}],
            }
            settings = {
                "update": {"checkOnStart": False},
                "plugins": {"enabled": False},
                "logging": {"file": str(home / "openclaw.log")},
                "agents": {"defaults": {"model": {"primary": "scripted/m"}, "skipBootstrap": True}},
                "models": {"providers": {"scripted": provider}},
            }
            write(home / ".openclaw/openclaw.json", settings)
        case "hermes":
            model = {"provider": "custom", "default": "m", "base_url": f"{url}/v1", "api_key": KEY}
            write(home / ".hermes/config.yaml", {"model": model | {"context_length": 128_000}})
        case "nanobot":
            agents = {"defaults": {"model": "m", "provider": "custom"}}
            providers = {"custom": {"apiKey": KEY, "apiBase": f"{url}/v1"}}
            write(home / ".nanobot/config.json", {"agents": agents, "providers": providers})
        case "smolagents" | "langgraph" | "autogen":
            variables |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{url}/v1"}
    return variables
