"""From the bytes of a driver payload to a list of operations. Nothing here touches memory."""
