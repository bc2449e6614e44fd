"""Images and volumes: from files to pixels, and from pixels to the features of a frozen encoder."""
