module muster/contract

go 1.26.0
