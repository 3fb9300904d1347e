"""Serve a model over OpenAI's transcription API and a WebSocket.

`app` assembles one ASGI application, which `server` runs on uvicorn and `ray_serve` on Ray Serve.
`transcriptions` and `streams` are its two endpoints. Both pass their audio to the `scheduler`,
which runs every forward pass on one thread.
"""
