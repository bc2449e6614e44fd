"""Sites on their own machines: keys, enrolment, and running Flower's SuperLink and SuperNode."""
