"""`viewfuse weights`."""


def weights() -> None:
    """Download the appearance detector's weights (88 MB), unless they are here, and check them.

    They go to the folder that VIEWFUSE_WEIGHTS names, or else to the model hub's usual cache.

    Examples:
      viewfuse weights
      VIEWFUSE_WEIGHTS=/srv/weights viewfuse weights
    """
    from edge_node.extractors.appearance.weights import fetch_weights, verify_weights

    path = fetch_weights()
    verify_weights(path)
    print(f"The appearance detector's weights are ready: {path}")
