# US dollars an hour. Round figures for the study, and no cloud's list prices.
head: 0.10
cpu: 0.80
gpu: 1.20
