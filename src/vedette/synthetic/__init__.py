"""Synthetic traffic. Input: a site profile, a time range and a seed. Output: frames, capture files and labels.

`packets` and `messages` encode frames and payloads. `benign` and `attacks` add traffic to a `timeline`, `sites`
combines them per site, and `demo` trains and watches on the result. No frame is sent to a network.
"""
