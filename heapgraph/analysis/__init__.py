"""Graph to answers. Nothing here touches a live object."""
