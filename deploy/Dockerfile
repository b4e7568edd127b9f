ARG PYTHON_IMAGE=python:3.14-slim-trixie
FROM ${PYTHON_IMAGE}

ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 PYTHONSAFEPATH=1 HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels \
    VIEWFUSE_ALIVE_FILE=/tmp/alive VIEWFUSE_WEIGHTS=/opt/weights

# The dependencies come first, so that a change to the code does not fetch them again.
COPY pyproject.toml constraints.txt /source/
RUN cd /source \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >requirements.txt \
    && python -m pip install --quiet --only-binary :all: -c constraints.txt -r requirements.txt

# With "required", a build that cannot download the appearance detector's weights fails.
ARG WEIGHTS=optional

# A new volume takes the owner of the folder that it is mounted on.
COPY . /source
RUN python -m pip install --quiet --no-deps /source \
    && NUMBA_CACHE_DIR=/opt/kernels python -m viewfuse.deployment.kernels \
    && mkdir -p /opt/weights \
    && { HF_HOME=/tmp/hub viewfuse weights || { \
        echo "Without the weights, this image cannot run the appearance detector."; \
        echo "Build it where the model hub can be reached, or accept that with WEIGHTS=optional."; \
        [ "$WEIGHTS" = optional ]; }; } \
    && rm -rf /tmp/hub /opt/weights/.cache \
    && chmod -R a+rX /opt/kernels /opt/weights \
    && useradd --uid 10001 --no-create-home --no-log-init viewfuse \
    && install -d -o 10001 -g 10001 /demo /site/state

USER 10001:10001
# numba reads its cache only from a folder that it can write to, and the container is read-only.
ENTRYPOINT ["sh", "-c", "cp -r /opt/kernels /tmp/ && exec \"$@\"", "sh"]
CMD ["viewfuse", "--help"]
